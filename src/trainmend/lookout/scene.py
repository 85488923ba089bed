"""What a process held at the moment when it raised."""

import re
from collections.abc import Callable
from typing import TypeVar

from trainmend.lookout import inert
from trainmend.lookout.post import Post
from trainmend.lookout.variables import chain_of, scopes_of
from trainmend.observed import Scene

T = TypeVar("T")
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|\bOOM\b|MemoryError|Resource_?Exhausted|bad_alloc|_ALLOC_FAILED|MemoryAllocation"
    r"|(?:can't|cannot|could not|unable to|fail(?:ed)? to) alloc|not enough memory|memory (?:is )?not enough",
    re.IGNORECASE,
)
_ARGUMENTS = vars(BaseException)["args"].__get__


def scene_of(error: BaseException, post: Post) -> Scene:
    """Call it while the traceback's frames are alive. A part that cannot be had is left empty."""
    scopes, samples = _attempt(lambda: scopes_of(error), ()), _attempt(post.samples, None)
    if not _attempt(lambda: ran_out_of_memory(error), False):
        return Scene(scopes, samples)
    return Scene(scopes, samples, _attempt(lambda: tuple(post.live_tensors()), ()))


def ran_out_of_memory(error: BaseException) -> bool:
    for link in chain_of(error):
        names = [inert.title_of(kind)[1] for kind in inert.bases_of(type(link))]
        words = [argument[-20_000:] for argument in _ARGUMENTS(link) if type(argument) is str]
        if any(map(_OUT_OF_MEMORY.search, names + words)):
            return True
    return False


def _attempt(part: Callable[[], T], otherwise: T) -> T:
    try:
        return part()
    except Exception:  # the job's own error is what matters now
        return otherwise
