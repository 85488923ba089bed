"""Raises the alarm when memory grows with every step and will run out.

A healthy job pays for a reading every few steps. Only a steady climb starts an `inquiry`.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trainmend.language import Text
from trainmend.lookout.leaks import gauges
from trainmend.lookout.leaks.gauges import Gauge
from trainmend.lookout.leaks.growth import Climb, Trend
from trainmend.lookout.objects.library import HOST, Library
from trainmend.lookout.post import Post
from trainmend.observed import Alarm
from trainmend.sizes import MIB, format_size

if TYPE_CHECKING:
    from trainmend.lookout.leaks.inquiry import Inquiry, Keeper

_WARM_UP, _EARLY = 2, 32  # steps that are not read, and steps that are all read
_COST, _SHARE, _LONGEST_STRIDE = 5e-6, 0.0005, 128  # of reading: seconds a step, or a share of a longer one
_RESIDENT_EVERY = 4  # readings, since it is the dearest
_RECORD, _CLOSELY = 2 * MIB, 8  # by how much one is passed, and the steps that are then read
_PLAUSIBLE_RUN = 200_000  # steps
_SOON = 100  # steps
_LAST_SHARE = 0.25  # of the room that there was. With only this left, a climb is told of whatever it is for.

_GROWS = Text(
    "{memory} grows by {size} with every step{keeper}. "
    "At this rate it runs out in about {steps} steps ({time}).",
    "{memory}每步增长 {size}{keeper}。照此速度，约 {steps} 步（{time}）后耗尽。",
)
_MEMORY = {True: Text("Main memory", "内存"), False: Text("GPU memory", "显存")}
_KEPT_AT = Text(": {place} keeps it in {name} (`{code}`)", "：{place} 把它留在了 {name} 中（`{code}`）")
_KEPT_IN = Text(": {name} keeps it", "：它被 {name} 持有")
_GRAPHS = Text(
    "{kept}, with the autograd graph; keep `.item()` or `.detach()` instead",
    "{kept}，连同计算图；请改为保存 `.item()` 或 `.detach()` 的结果",
)
_TIMES = (
    (86400, Text("{count} days", "{count} 天")),
    (3600, Text("{count} hours", "{count} 小时")),
    (60, Text("{count} minutes", "{count} 分钟")),
    (1, Text("{count} s", "{count} 秒")),
)


class LeakWatch:
    def __init__(self, post: Post, libraries: Mapping[str, Library]) -> None:
        self._post, self._libraries = post, libraries
        self._inquiry: Inquiry | None = None
        self.start_over()

    def start_over(self) -> None:
        """As a forked child must."""
        self._drop_inquiry()
        self._step, self._due = 0, _WARM_UP + 1
        self._trends: defaultdict[Gauge, Trend] = defaultdict(Trend)
        self._bases: dict[Gauge, int] = {}  # the level at which each began to climb
        self._excused: dict[Gauge, float] = {}  # the level up to which each may
        self._read_at, self._read_step = time.perf_counter(), 0
        self._pace, self._cost = 0.0, 10 * _COST  # seconds of a step, and of a reading
        self._readings = self._census_step = 0
        self._records: dict[Gauge, int] = {}
        self._close_until = _EARLY

    def stepped(self) -> None:
        self._step += 1
        if self._step >= self._due:
            try:
                self._look()
            except MemoryError:  # the job is about to hear of it
                self._drop_inquiry()

    def _look(self) -> None:
        start = time.perf_counter()
        self._readings += 1
        is_close = self._step < self._close_until
        levels = gauges.levels(self._libraries, is_close or self._readings % _RESIDENT_EVERY == 0)
        self._notice_records(levels)
        climbs = [
            (gauge, climb) for gauge in levels for climb in self._trends[gauge].add(self._step, levels[gauge])
        ]
        self._pace_readings(start)
        if self._inquiry and self._step >= self._census_step + self._inquiry.gap:
            self._inquire(self._inquiry)
        else:
            for gauge, climb in climbs:
                self._consider(gauge, climb, levels[gauge])
        if self._inquiry:
            self._due = min(self._due, self._census_step + self._inquiry.gap)
        self._read_at = time.perf_counter()

    def _notice_records(self, levels: dict[Gauge, int]) -> None:
        """A healthy job seldom passes its own record. After one, each step is read for a while."""
        for gauge, level in levels.items():
            if gauge.is_exact and level > self._records.get(gauge, 0) + _RECORD:
                self._records[gauge] = level
                if level > self._excused.get(gauge, 0):
                    self._close_until = max(self._close_until, self._step + _CLOSELY)

    def _pace_readings(self, start: float) -> None:
        steps = self._step - self._read_step
        pace = (start - self._read_at) / steps
        if self._read_step:
            self._pace += (pace - self._pace) * max(0.1, steps / (self._step - _WARM_UP - 1))
        self._read_step = self._step
        cost = time.perf_counter() - start
        self._cost += (min(cost, 3 * self._cost) - self._cost) / 8  # one slow reading is the machine's doing
        stride = math.ceil(self._cost / max(_COST, _SHARE * self._pace))
        is_close = self._step < self._close_until
        self._due = self._step + (1 if is_close else max(1, min(stride, _LONGEST_STRIDE, self._step // 8)))

    def _consider(self, gauge: Gauge, climb: Climb, level: int) -> None:
        if level < self._excused.get(gauge, 0):
            return
        # The resident size also climbs while malloc finds its pace, so it needs to climb for longer.
        gap, least_span = (max(climb.span, 4), 2) if gauge.is_exact else (max(climb.span, 8), 4)
        if self._inquiry and gap * 4 > self._inquiry.gap:
            return
        room = gauges.room_on(gauge.device, self._libraries)
        if room is None or room > climb.rate * max(_PLAUSIBLE_RUN, 10 * self._step):
            return
        if room < climb.rate * _SOON and gauge.is_exact:
            gap = climb.span if room < climb.rate * _SOON / 4 else max(climb.span, 2)
        elif climb.span < least_span:
            return
        from trainmend.lookout.leaks.inquiry import Inquiry

        self._drop_inquiry()
        self._bases.setdefault(gauge, climb.base)
        self._inquiry = Inquiry(self._libraries, self._post.vitals, gauge, climb.rate, gap)
        self._census_step = self._step
        self._inquire(self._inquiry)

    def _inquire(self, inquiry: "Inquiry") -> None:
        steps, self._census_step = self._step - self._census_step, self._step
        self._inquiry = None  # in case it fails
        if not inquiry.advance(steps):
            self._inquiry = inquiry
            return
        gauge, levels = inquiry.gauge, gauges.levels(self._libraries)
        if gauge in levels and (room := gauges.room_on(gauge.device, self._libraries)) is not None:
            self._conclude(inquiry, levels, room)

    def _conclude(self, inquiry: "Inquiry", levels: dict[Gauge, int], room: int) -> None:
        gauge, keepers = inquiry.gauge, inquiry.keepers
        risen = max(0, levels[gauge] - self._bases[gauge])
        spare = room - _LAST_SHARE * (room + risen)
        culprit = next((keeper for keeper in keepers if _will_run_out(keeper, room, risen)), None)
        if culprit or (spare <= 0 and gauge.is_exact and not keepers and inquiry.has_climbed(levels[gauge])):
            rate = max(inquiry.rate, culprit.rate if culprit else 0)  # malloc does not see small objects
            self._post.alarm(_alarm(gauge.device, culprit, rate, room, self._pace))
            further = math.inf
        else:  # each new look needs it to have grown several times as far, so there are few
            further = min(3 * risen if keepers else risen, max(spare, room / 8))
        # A look at the resident size that found nothing says nothing of a leak that begins later.
        affected = [each for each in levels if each.device == gauge.device] if keepers else [gauge]
        self._excused.update({each: levels[each] + further for each in affected})

    def _drop_inquiry(self) -> None:
        if self._inquiry:
            self._inquiry.close()
        self._inquiry = None


def _will_run_out(keeper: "Keeper", room: int, risen: int) -> bool:
    if keeper.most_to_come is not None:
        return keeper.most_to_come > room
    if keeper.for_an_epoch is not None:
        return keeper.for_an_epoch * keeper.rate > room + risen
    return not keeper.may_stop or room <= _LAST_SHARE * (room + risen)


def _alarm(device: str, keeper: "Keeper | None", rate: float, room: int, pace: float) -> Alarm:
    kept = Text("", "")
    if keeper:
        place = keeper.place
        kept = (
            _KEPT_AT.fill(place=place, name=keeper.name, code=place.code)
            if place
            else _KEPT_IN.fill(name=keeper.name)
        )
        kept = _GRAPHS.fill(kept=kept) if keeper.keeps_graphs else kept
    steps = max(2, room / rate)
    seconds = max(1.0, steps * pace)
    unit, words = next((pair for pair in _TIMES if seconds >= 2 * pair[0]), _TIMES[-1])
    text = _GROWS.fill(
        memory=_MEMORY[device == HOST],
        size=format_size(rate),
        keeper=kept,
        steps=f"{int(float(f'{steps:.2g}')):,}",
        time=words.fill(count=round(seconds / unit)),
    )
    cause = "host-memory.exhausted" if device == HOST else "gpu-memory.leak"
    return Alarm(cause, text, keeper.place if keeper else None, topic="leak")
