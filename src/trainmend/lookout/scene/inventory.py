"""The largest tensors that are alive, for a process whose memory has run out."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from trainmend.lookout.background import of_other_threads
from trainmend.lookout.objects import inert
from trainmend.lookout.objects.arrays import library_of, unobserved
from trainmend.lookout.objects.blocks import block_of
from trainmend.lookout.objects.holders import Holder, variables_of, walk
from trainmend.lookout.objects.library import HOST, Block, Library, nodes_behind
from trainmend.lookout.places import is_users
from trainmend.lookout.scene.origins import Origins
from trainmend.observed import LiveTensors, Place

_MOST_HOLDERS, _MOST_NODES = 150_000, 50_000
_FEW_ITEMS, _MOST_ITEMS = 32, 20_000
_SECONDS = 0.4  # of this thread's own time, for each of the four stages
_SHOWN = 10  # groups on each device
_MOST_NAMES = 4
_LEAST_SHARE = 0.002  # of the device's total, to be worth a row


@dataclass(slots=True)
class _Entry:
    block: Block
    holders: list[Holder] = field(default_factory=list)


def take(libraries: Mapping[str, Library], failed_in: Sequence[FrameType]) -> list[LiveTensors]:
    tops = (*of_other_threads(sys._current_frames).values(), sys._getframe(1))
    frames = list(dict.fromkeys([*failed_in, *(frame for top in tops for frame in inert.frames_from(top))]))
    stock = _Stock(libraries, frames)
    with unobserved():
        for stage in (stock.add_named, stock.add_strays, stock.add_saved):
            with contextlib.suppress(MemoryError):  # what has been found so far is worth showing
                stage()
    groups = _grouped(list(stock.entries.values()), Origins(frames))
    return _largest([*groups, *stock.unaccounted()])


class _Stock:
    def __init__(self, libraries: Mapping[str, Library], frames: list[FrameType]) -> None:
        self.entries: dict[tuple[str, int], _Entry] = {}
        self._libraries, self._frames = libraries, frames
        self._graphs: list[tuple[Library, Any]] = []
        self._found: Counter[tuple[str, str]] = Counter()  # bytes, by library and device

    def add_named(self) -> None:
        deadline = time.thread_time() + _SECONDS
        roots = variables_of(self._frames)
        # A data set of a million items must not keep us from the model.
        for width in (_FEW_ITEMS, _MOST_ITEMS):
            for index, (holder, _) in enumerate(walk(roots, _MOST_HOLDERS, width)):
                self._add(holder.thing, holder)
                if index % 256 == 0 and time.thread_time() > deadline:
                    return

    def add_strays(self) -> None:
        deadline = time.thread_time() + _SECONDS
        for library in self._libraries.values():
            for index, stray in enumerate(library.strays()):
                if isinstance(stray, Block):
                    self._note(stray, None, library.name)
                else:
                    self._add(stray, None)
                if index % 256 == 0 and time.thread_time() > deadline:
                    return

    def add_saved(self) -> None:
        deadline = time.thread_time() + _SECONDS
        seen: dict[Hashable, Any] = {}
        for library, root in self._graphs:
            for node in nodes_behind(library, root, seen, _MOST_NODES):
                for block in library.saved_by(node):
                    self._note(block, None, library.name)
                if time.thread_time() > deadline:
                    return

    def unaccounted(self) -> list[LiveTensors]:
        """Where a graph does not show what it keeps, the allocator's count still tells how much."""
        rows = []
        for library in {id(each): each for each, _ in self._graphs if not each.shows_saved}.values():
            for device, total in library.allocated().items():
                if (rest := total - self._found[library.name, device]) > total / 4:
                    rows.append(LiveTensors(rest, 1, (), "", device, None, "autograd"))
        return rows

    def _add(self, thing: Any, holder: Holder | None) -> None:
        name = library_of(thing) or ""
        if block := block_of(thing, self._libraries):
            self._note(block, holder, name)
        if library := self._libraries.get(name):
            if (node := library.node_of(thing)) is not None:
                self._graphs.append((library, node))
            elif (gradient := library.gradient_of(thing)) is not None and (
                block := library.block_of(gradient)
            ):
                self._note(block, Holder(gradient, ".grad", holder) if holder else None, name)

    def _note(self, block: Block, holder: Holder | None, library: str) -> None:
        if (entry := self.entries.get((block.device, block.address))) is None:
            entry = self.entries[block.device, block.address] = _Entry(block)
            self._found[library, block.device] += block.size
        known = entry.block
        better = block if block.is_whole and not known.is_whole else known
        entry.block = better._replace(made_at=known.made_at or block.made_at)
        if holder and len(entry.holders) < _MOST_NAMES:
            entry.holders.insert(len(entry.holders) if known.is_whole or not block.is_whole else 0, holder)


def _grouped(entries: list[_Entry], origins: Origins) -> list[LiveTensors]:
    # The items of one container are alike, so the source is read once for them all.
    families: dict[Hashable, list[_Entry]] = {}
    for entry in entries:
        block, holder = entry.block, entry.holders[0] if entry.holders else None
        path = tuple(_general(each.step) for each in holder.path()) if holder else None
        families.setdefault((block.device, block.dtype, block.shape, path), []).append(entry)
    deadline = time.thread_time() + _SECONDS
    groups: dict[Hashable, LiveTensors] = {}
    for family in sorted(families.values(), key=lambda each: -sum(entry.block.size for entry in each)):
        line = _line_of(family, origins) if time.thread_time() < deadline else None
        holder = family[0].holders[0] if family[0].holders else None
        name = holder.name if holder and is_users(holder.path()[0].file) else None
        for entry in family:
            block = entry.block
            made_at = block.made_at or line
            # With no line to go by, only a name tells unrelated tensors of one shape apart.
            key = block.device, block.dtype, block.shape, made_at or _kin(name)
            so_far = groups.get(key) or LiveTensors(0, 0, block.shape, block.dtype, block.device)
            size, count = so_far.size + block.size, so_far.count + 1
            shown = so_far.name or (entry.holders[0].name if name else None)
            groups[key] = LiveTensors(size, count, block.shape, block.dtype, block.device, made_at, shown)
    return list(groups.values())


def _general(step: str) -> str:
    return "[]" if step.startswith("[") and not step.startswith("['") else step


def _kin(name: str | None) -> tuple[str, bool] | None:
    return (name.partition("[")[0].partition(".")[0], name.endswith(".grad")) if name else None


def _line_of(family: list[_Entry], origins: Origins) -> Place | None:
    """For those whose making was not seen."""
    unseen = next((entry for entry in family if entry.block.made_at is None), None)
    if unseen is None or not unseen.block.is_whole:
        return None
    holders = (holder for holder in unseen.holders if holder.step != ".grad")
    lines = {origins.made_at(holder, unseen.block.device) for holder in holders} - {None}
    if len(lines) != 1:
        return None
    # The source says `out = model(x)`; where the first of the family were seen, we know the line inside.
    seen = {entry.block.made_at for entry in family} - {None}
    return (seen if len(seen) == 1 else lines).pop()


def _largest(groups: list[LiveTensors]) -> list[LiveTensors]:
    shown = []
    for device in {group.device for group in groups} | {HOST}:
        here = sorted((group for group in groups if group.device == device), key=lambda group: -group.size)
        least = _LEAST_SHARE * sum(group.size for group in here)
        shown += [group for group in here[:_SHOWN] if group.size >= least]
    return sorted(shown, key=lambda group: -group.size)
