"""Tells which of an executor's runs are training steps, and finds the loss among what they fetch."""

from typing import Any

import paddle

from trainmend.frameworks.paddle.lookout.wrapping import Function
from trainmend.lookout.steps.counting import Steps

_MOST_PROGRAMS = 16


def _is_same(fetched: Any, loss: Any) -> bool:
    if isinstance(loss, paddle.pir.Value):
        return isinstance(fetched, paddle.pir.Value) and bool(fetched.is_same(loss))
    return bool(getattr(fetched, "name", fetched) == loss.name)


class StaticSteps:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._trained: list[tuple[Any, Any]] = []  # programs and their losses

    def minimizing(self, loss: Any) -> None:
        program = (
            loss.get_defining_op().get_parent_block().program
            if paddle.base.framework.in_pir_mode()
            else loss.block.program
        )
        self._trained = [*self._trained[-_MOST_PROGRAMS:], (program, loss)]

    def run(self, real: Function, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        steps = self._steps
        given = dict(zip(("program", "feed", "fetch_list"), args, strict=False)) | kwargs
        program = given.get("program")
        program = paddle.static.default_main_program() if program is None else program
        program = getattr(program, "_program", program)  # of a CompiledProgram
        loss = next((loss for trained, loss in self._trained if trained is program), None)
        steps.called(training=loss is not None)
        results = real(executor, *args, **kwargs)
        if loss is not None:
            steps.guarded("losses", self._read, executor, loss, given.get("fetch_list"), results)
            steps.backward_ended()
            steps.post.vitals.updates += 1
        return results

    def _read(self, executor: Any, loss: Any, fetched: Any, results: Any) -> None:
        place = executor.place
        is_generic = hasattr(place, "is_cpu_place")
        self._steps.computed(place.is_cpu_place() if is_generic else isinstance(place, paddle.CPUPlace))
        if self._steps.losses.wants(probe=False):
            names = fetched if isinstance(fetched, list | tuple) else [fetched]
            for name, result in zip(names, results or (), strict=False):
                if _is_same(name, loss) and getattr(result, "size", None) == 1:  # it has come as an array
                    self._steps.losses.note(float(result.item()))
                    return
