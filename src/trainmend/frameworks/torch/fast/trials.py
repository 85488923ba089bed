"""Compiles a few blocks in each pass, races them against their eager selves, and keeps the winners."""

import functools
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from trainmend.frameworks.torch.fast.blocks import blocks_of, has_hooks, signature, structure
from trainmend.frameworks.torch.fast.compiler import Compiler
from trainmend.frameworks.torch.fast.events import Reason, Tell
from trainmend.frameworks.torch.fast.laps import MOST_LAPS, Lap
from trainmend.lookout.handlers import raised_by_job
from trainmend.sizes import MIB

COMPILES = torch.__version__ >= "2.10"  # before it, dynamo does not compile under a dispatch mode
PAYS = 0.97  # compiled time over eager time
_PER_PASS = 3
_SECONDS_PER_PASS = 15
_ROOM_TO_COMPILE = 192 * MIB  # the compiler's own memory, which passes through no operator
_RACES = 3  # passes timed each way, in turns, so that a change in the machine's load falls on both
_SCOUTS = 3  # the kinds that may be compiled at first, and for each that has paid
_PATIENCE = 8  # passes without a timing, after which a kind's shapes are taken to have gone


@dataclass(eq=False)
class _Kind:
    """Blocks of one structure, called with one set of shapes."""

    name: str
    device: torch.device
    compiler: Compiler | None = None
    ready: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)  # blocks that have run compiled
    times: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))  # eager, then compiled
    calls: int = 0  # in a pass
    absent: int = 0
    compiled_turn: bool = True
    won: bool = False
    lost: bool = False

    @property
    def open(self) -> bool:
        return not (self.won or self.lost)

    def seconds(self, compiled: bool) -> float:
        return self.calls * min(self.times[compiled], default=0.0)


class Trials:
    def __init__(self, tell: Tell, make_room: Callable[[int], None]) -> None:
        self.settled = False
        self.paused = False
        self._tell = tell
        self._make_room = make_room
        self._blocks = WeakIdKeyDictionary()  # each block's kinds, by the signature of a call
        self._families: dict[Hashable, dict[Hashable, _Kind]] = {}
        self._fresh: set[int] = set()  # the families that this pass has met, by id
        self._kinds: list[_Kind] = []
        self._due: list[_Kind] = []  # those that may start in this pass
        self._laps: dict[tuple[_Kind, bool], list[Lap]] = {}
        self._unready: set[_Kind] = set()  # in this pass, one of their blocks had yet to run compiled
        self._waits: list[float] = []  # in this pass
        self._seconds = 0.0
        self._reasons: dict[Reason, str] = {} if COMPILES else {"old-torch": ""}

    def note(self, reason: Reason, detail: str = "") -> None:
        self._reasons.setdefault(reason, detail)

    def meet(self, model: nn.Module) -> None:
        for block in blocks_of(model) if COMPILES and not self.settled else ():
            self._blocks[block] = self._families.setdefault(structure(block), {})
            self._fresh.add(id(self._blocks[block]))

    def has(self, module: nn.Module) -> bool:
        return bool(module._modules) and module in self._blocks

    def call(
        self, block: nn.Module, run: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        eager = functools.partial(run, block, *args, **kwargs)
        if self.paused:
            self.note("double-backward")
            return eager()
        kind = None if has_hooks(block) else self._kind_of(block, args, kwargs)
        if kind is None or kind.lost:
            return eager()
        if kind.won:
            assert kind.compiler
            return kind.compiler.run(block, args, kwargs)
        if block not in kind.ready and (kind.compiler or kind in self._due):
            self._unready.add(kind)
            if len(self._waits) < _PER_PASS and sum(self._waits) < _SECONDS_PER_PASS:
                return self._compile(kind, block, args, kwargs, eager)
            return eager()
        compiler = kind.compiler if kind.compiled_turn else None
        laps = self._laps.setdefault((kind, bool(compiler)), [])
        lap = Lap(kind.device)
        if len(laps) >= MOST_LAPS:
            laps.pop().finish()
        laps.append(lap)
        return lap.time(
            (args, kwargs), functools.partial(compiler.run, block, args, kwargs) if compiler else eager
        )

    def pass_ended(self, more_to_meet: bool) -> None:
        if self.settled:
            return
        for (kind, compiled), laps in self._laps.items():
            times = [seconds for lap in laps if (seconds := lap.finish()) is not None]
            if any(lap.differentiable for lap in laps):
                self._lose(kind, "double-backward")
            elif times and kind.open and kind not in self._unready:
                kind.calls, kind.absent = len(times), 0
                self._score(kind, compiled, min(times))
        for kind in self._kinds:
            kind.absent = 0 if kind in self._unready else kind.absent + 1
            if kind.open and kind.absent > _PATIENCE:
                self._lose(kind, "shapes")
        self._seconds += sum(self._waits)
        for record in (self._laps, self._unready, self._waits, self._fresh):
            record.clear()
        self._plan(more_to_meet)

    def close(self) -> None:
        self.settled = True
        for laps in self._laps.values():
            for lap in laps:
                lap.finish()
        for kind in self._kinds:
            if kind.compiler:
                kind.compiler.close()
        for record in (self._laps, self._blocks, self._kinds):
            record.clear()

    def _kind_of(self, block: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> _Kind | None:
        family = self._blocks[block]
        autocast = tuple(
            torch.is_autocast_enabled(on) and torch.get_autocast_dtype(on) for on in ("cuda", "cpu")
        )
        key = signature((args, tuple(kwargs.values()))), block.training, autocast
        if key not in family and id(family) in self._fresh:
            family[key] = _Kind(type(block).__name__, next(block.parameters()).device)
            self._kinds.append(family[key])
        kind: _Kind | None = family.get(key)
        return kind

    def _compile(
        self,
        kind: _Kind,
        block: nn.Module,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        eager: Callable[[], Any],
    ) -> Any:
        start, waits = time.perf_counter(), len(self._waits)

        def starting() -> None:
            self._waits[waits:] = [0.0]

        if not kind.compiler:
            number = 1 + sum(bool(other.compiler) for other in self._kinds)
            self._tell("compiling", {"block": kind.name, "number": number, "total": len(self._kinds)})
        self._make_room(_ROOM_TO_COMPILE)
        try:
            kind.compiler = kind.compiler or Compiler()
            result = kind.compiler.compile_and_run(block, args, kwargs, starting)
        except Exception as error:
            starting()
            self._fail(kind, error)
        else:
            kind.ready[block] = True
            return result
        finally:
            if len(self._waits) > waits:
                self._waits[waits] = time.perf_counter() - start
        return eager()

    def _fail(self, kind: _Kind, error: BaseException) -> None:
        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        for cause in reversed(causes):
            if raised_by_job(cause):
                raise cause from None
        inner = getattr(error, "inner_exception", error)
        detail = f"{kind.name}: {str(inner).strip().partition(chr(10))[0]}"
        if any(type(cause).__name__ in ("InvalidCxxCompiler", "TritonMissing") for cause in causes):
            for other in self._kinds:
                if other.open:
                    self._lose(other, "no-compiler", detail)
        else:
            self._lose(kind, "failed", detail)

    def _score(self, kind: _Kind, compiled: bool, seconds: float) -> None:
        if not kind.compiler:
            kind.times[False][:] = [seconds]  # for the order of compiling, and as the first of its races
            return
        kind.times[compiled].append(seconds)
        kind.compiled_turn = not compiled
        if len(kind.times[True]) >= _RACES:
            kind.won = kind.seconds(True) < PAYS * kind.seconds(False)
            if not kind.won:
                self._lose(kind, "no-gain")

    def _lose(self, kind: _Kind, reason: Reason, detail: str = "") -> None:
        kind.lost = True
        self.note(reason, detail)

    def _plan(self, more_to_meet: bool) -> None:
        """The slowest blocks go first, and each that pays earns others their chance."""
        waiting = [kind for kind in self._kinds if kind.open and not kind.compiler]
        waiting.sort(key=lambda kind: kind.seconds(False), reverse=True)
        winners = [kind for kind in self._kinds if kind.won]
        tried = [kind for kind in self._kinds if kind.compiler]
        chances = max(0, _SCOUTS * (1 + len(winners)) - len(tried))
        self._due = [kind for kind in waiting if kind.calls][:chances]
        if more_to_meet or (waiting and chances) or any(kind.open for kind in tried):
            return
        self.settled = True
        for kind in waiting:
            kind.lost = True
        if not winners:
            reason: Any = next(
                (reason for reason in get_args(Reason) if reason in self._reasons), "no-blocks"
            )
            self._tell("gave-up", {"reason": reason, "detail": self._reasons.get(reason, "")})
            return
        eager, compiled = (sum(kind.seconds(way) for kind in winners) for way in (False, True))
        self._tell(
            "compiled",
            {
                "blocks": sum(len(kind.ready) for kind in winners),
                "kinds": len(winners),
                "total": len(self._kinds),
                "ratio": compiled / eager,
                "seconds": self._seconds,
            },
        )
