"""Memory is climbing. Three censuses, a few steps apart, tell what keeps it and whether that will stop."""

import ast
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from types import FrameType

from trainmend.lookout.leaks import bounds, gauges, keepers
from trainmend.lookout.leaks.census import Census, Count, Grower
from trainmend.lookout.leaks.gauges import Gauge
from trainmend.lookout.leaks.tripwire import Tripwire, can_trace
from trainmend.lookout.objects import inert
from trainmend.lookout.objects.library import HOST, Library
from trainmend.lookout.objects.mentions import Mention, Sources, spans, variable_mentions
from trainmend.lookout.post import Vitals
from trainmend.observed import Place

_LEAST_SHARE = 0.2  # of the climb, for a holder to be blamed
_MOST_SUSPECTS = 12
_LONG_SPAN = 16  # steps


@dataclass(frozen=True)
class Keeper:
    name: str
    place: Place | None
    rate: float  # bytes a step
    keeps_graphs: bool
    may_stop: bool = False  # the code looks as if it bounds this, or empties it now and then
    most_to_come: float | None = None  # bytes, if that is known
    for_an_epoch: int | None = None  # the steps of one, if it grows all through it


class Inquiry:
    def __init__(
        self, libraries: Mapping[str, Library], vitals: Vitals, gauge: Gauge, rate: float, gap: int
    ) -> None:
        self.gauge, self.rate, self.gap = gauge, rate, gap
        self.keepers: list[Keeper] = []  # the answer, the largest first
        self._libraries, self._vitals = libraries, vitals
        self._updates, self._extent = vitals.updates, gauges.heap_extent()
        self._level = gauges.levels(libraries).get(gauge, 0)
        self._counts: dict[Hashable, Count] | None = None
        self._suspects: set[Hashable] | None = None
        self._tripwire: tuple[Hashable, Tripwire] | None = None
        self._steps = 0

    def advance(self, steps: int) -> bool:
        """Call it in the job's thread, `steps` after the call before. True once it has its answer."""
        self.close()
        self._steps += steps
        frames = list(inert.frames_from(sys._getframe(1)))
        census = Census(self._libraries, frames)
        before, self._counts = self._counts, census.counts
        if before is None:
            return False
        growers = {
            key: grower
            for key, grower in census.growers(before).items()
            if (self._suspects is None or key in self._suspects) and self._is_heavy(grower, steps)
        }
        heaviest = sorted(growers, key=lambda key: -growers[key].gain.on(self.gauge.device))[:_MOST_SUSPECTS]
        sources = Sources(frames) if heaviest else None
        judged = {key: self._judge(key, growers[key], steps, frames, sources) for key in heaviest if sources}
        found = {key: keeper for key, keeper in judged.items() if keeper}
        if self._suspects is not None or not found:
            self.keepers = self._share_out(found, growers)
            return True
        self._suspects = set(found)
        unplaced = next((key for key in found if not found[key].place and growers[key].is_container), None)
        if unplaced and can_trace() and not any(library.compiles() for library in self._libraries.values()):
            self._tripwire = unplaced, Tripwire(growers[unplaced].holders[0].thing, frames)
        return False

    def has_climbed(self, level: int) -> bool:
        """Whether it has gone on as it had begun."""
        return level - self._level >= self.rate * self._steps / 2

    def close(self) -> None:
        if self._tripwire:
            self._tripwire[1].close()

    def _is_heavy(self, grower: Grower, steps: int) -> bool:
        gain = grower.gain
        return gain.on(self.gauge.device) >= _LEAST_SHARE * self.rate * steps or self._may_hide_more(grower)

    def _may_hide_more(self, grower: Grower) -> bool:
        """Even a spent graph, strewn over the heap in small pieces, stops malloc from reusing the rest."""
        if self.gauge.is_exact:
            return grower.gain.has_more
        spreads = gauges.heap_extent() - self._extent >= self.rate * self._steps / 2
        return spreads and self.gap >= _LONG_SPAN and grower.gain.in_graphs[HOST] > 0

    def _judge(
        self, key: Hashable, grower: Grower, steps: int, frames: list[FrameType], sources: Sources
    ) -> Keeper | None:
        """None for a tensor such as the loss, whose graph grows only because another's does."""
        device, gain = self.gauge.device, grower.gain
        find = keepers.additions if grower.is_container else keepers.carriers
        names: list[list[Mention]] = []
        sites: list[Mention] = []
        name = grower.holders[0].name
        for holder in reversed(grower.holders):
            last, subscripts = keepers.named(holder)
            theirs = sources.mentions(last)
            more = find(theirs, subscripts)
            if more or grower.is_container:
                names.append(theirs)
            if more:
                sites += [site for site in more if all(site.statement is not old.statement for old in sites)]
                name = holder.name if grower.is_container else last.name
        if not grower.is_container and not sites:
            return None
        place = _only(sites, frames)
        if self._tripwire and self._tripwire[0] == key and (seen := self._tripwire[1].place):
            place = seen
            names.append(_on_line(seen, sources))
            sites = [site for site in keepers.additions(names[-1], ()) if _covers(site, seen)]
        mentions = [mention for theirs in names for mention in theirs]
        keeps_graphs = self._may_hide_more(grower) or gain.in_graphs[device] > gain.own[device]
        # To keep a graph past the update that it served is never meant, however soon it is let go.
        is_mistake = keeps_graphs and self._vitals.updates - self._updates >= 2
        released = [] if is_mistake else bounds.releases(names, sites, frames, sources)
        is_capped, is_a_memo = bounds.is_capped(mentions, sites), bounds.is_a_memo(mentions, sites)
        keeper = Keeper(name, place, gain.on(device) / steps, keeps_graphs)
        if grower.most_to_come is not None:
            return replace(keeper, may_stop=True, most_to_come=grower.most_to_come * gain.on(device))
        if not is_capped and (released or is_a_memo):
            epoch = bounds.steps_of_epoch(frames, sources, released)
            # A memo's keys may well come round before the epoch ends, unless they are a data set's indices.
            is_sure = not is_a_memo or all(site.function.startswith("__getitem") for site in sites)
            return replace(keeper, may_stop=True, for_an_epoch=epoch if is_sure else None)
        return replace(keeper, may_stop=is_capped or not (sites or is_mistake))

    def _share_out(self, found: dict[Hashable, Keeper], growers: dict[Hashable, Grower]) -> list[Keeper]:
        """What could not be weighed is credited with as much of the climb as the others leave."""
        weighed = [keeper for key, keeper in found.items() if not self._may_hide_more(growers[key])]
        rest = self.rate - sum(keeper.rate for keeper in weighed)
        others = [keeper for keeper in found.values() if keeper not in weighed and rest > self.rate / 2]
        credited = [replace(keeper, rate=rest) for keeper in others]
        return sorted(weighed + credited, key=lambda keeper: -keeper.rate)


def _only(sites: list[Mention], frames: list[FrameType]) -> Place | None:
    """The one line that adds, or else the one in the loop that is running."""
    if len(sites) > 1:
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in frames]
        sites = [
            site
            for site in sites
            for loop in site.loops()[:1]
            if any(file == site.source.file and spans(loop, line) for file, line in lines)
        ]
    return sites[0].place if len(sites) == 1 else None


def _covers(site: Mention, place: Place) -> bool:
    return site.source.file == place.file and spans(site.statement, place.line)


def _on_line(place: Place, sources: Sources) -> list[Mention]:
    """All mentions of whatever the line adds to."""
    if not (source := sources.of(place.file)):
        return []
    here = [Mention(source, node) for nodes in source.words.values() for node in nodes]
    found = []
    for site in keepers.additions([mention for mention in here if _covers(mention, place)], ()):
        if isinstance(site.node, ast.Name):
            found += variable_mentions(source, site.node.id, site.node)
        elif isinstance(site.node, ast.Attribute):
            found += [Mention(source, node) for node in source.words[site.node.attr]]
    return found
