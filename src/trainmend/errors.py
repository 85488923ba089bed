"""The one exception that trainmend raises on purpose."""

from trainmend.language import Text


class TrainmendError(Exception):
    """A wrong call or unreadable input. The command line prints it as one line and exits with status 2."""

    def __init__(self, message: Text) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return self.message.en
