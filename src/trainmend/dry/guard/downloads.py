"""Libraries' caches. What is downloaded into them is not the script's output, and is not fetched twice."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from trainmend.dry.guard import real
from trainmend.dry.guard.overlay import Overlay


def _models() -> list[str]:
    setting = os.environ.get
    cache = setting("XDG_CACHE_HOME") or "~/.cache"
    hub = setting("HF_HUB_CACHE") or os.path.join(setting("HF_HOME") or f"{cache}/huggingface", "hub")
    torch = os.path.join(setting("TORCH_HOME") or f"{cache}/torch", "hub")
    return [os.path.realpath(os.path.expanduser(folder)) for folder in (hub, torch)]


def _others() -> list[str]:
    setting = os.environ.get
    folders = (
        setting("XDG_CACHE_HOME") or "~/.cache",
        setting("HF_HOME") or "~/.cache/huggingface",
        setting("MPLCONFIGDIR") or "~/.config/matplotlib",
    )
    return [os.path.realpath(os.path.expanduser(folder)) for folder in folders]


def _within(name: str, folder: str) -> bool:
    return name == folder or name.startswith(folder + os.sep)


def without_caches(names: Iterable[str]) -> list[str]:
    """Leaves out the folders that were made on the way to a cache, too."""
    caches = [*_models(), *_others()]
    return [
        name
        for name in names
        if not any(
            _within(name, cache) or (_within(cache, name) and not real.status(name)) for cache in caches
        )
    ]


@contextmanager
def kept(overlay: Overlay) -> Iterator[None]:
    """Carries the caches of models over a reset of the ledger."""
    view, entries = overlay.view, {}
    for cache in _models():
        with suppress(OSError):
            location = view.find(cache).location
            if view.ours(location) and not view.ours(cache):
                slot = os.path.join(overlay.store, os.urandom(8).hex())
                real.mkdir(slot)
                real.replace(location, os.path.join(slot, "hub"))
                entries[cache] = os.path.join(slot, "hub")
            entries.update(view.ledger.below(cache))
    yield
    for name, location in sorted(entries.items()):
        with suppress(OSError):
            os.makedirs(os.path.dirname(name), exist_ok=True)
            view.ledger.write(("place", name, location))
