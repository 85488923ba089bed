"""How a dry run ends when the script is about to do what cannot be made harmless."""

from collections.abc import Callable
from typing import NoReturn

Stop = Callable[[str], NoReturn]


class Unguarded(BaseException):
    """Names the call that was not made. It is no `Exception`, so that the script's handlers let it by."""
