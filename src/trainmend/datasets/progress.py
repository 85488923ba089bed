"""A progress bar on a terminal, once the work has taken long enough to want one."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from trainmend.datasets.images.pool import Pool
from trainmend.language import Language, Text

_DELAY, _TICK = 0.5, 0.2
_CHECKING = Text("Checking", "正在检查")
_UNIT = Text(" images", " 张")


@contextmanager
def progress_bar(pool: Pool, language: Language) -> Iterator[None]:
    """Its total grows while annotations are read: decoding does not wait for them."""
    if not (sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield
        return
    is_over = threading.Event()

    def show() -> None:
        if is_over.wait(_DELAY):
            return
        from tqdm import tqdm

        with tqdm(desc=_CHECKING.in_language(language), unit=_UNIT.in_language(language), leave=False) as bar:
            while not is_over.wait(_TICK):
                bar.total = pool.asked or None
                if not bar.update(pool.answered - bar.n):
                    bar.refresh()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
