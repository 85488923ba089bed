"""Lets the audit hook tell a call that was vetted from one that came another way."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Permit(threading.local):
    held = False

    @contextmanager
    def granted(self) -> Iterator[None]:
        before, self.held = self.held, True
        try:
            yield
        finally:
            self.held = before
