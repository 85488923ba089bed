"""Since 3.12, Python warns of a fork in a process that has threads. Ours is not the job's concern."""

import os
import sys
import warnings

_WARNING = r"This process \(pid={pid}\) is multi-threaded"


def hush_warning() -> None:
    """Before each fork: the warning stays only if the job has a thread of its own."""
    if sys.version_info < (3, 12):
        return
    message = _WARNING.format(pid=os.getpid())
    if len(sys._current_frames()) <= 2:
        warnings.filterwarnings("ignore", message, DeprecationWarning)
    elif isinstance(filters := warnings.filters, list):
        filters[:] = [each for each in filters if getattr(each[1], "pattern", None) != message]
