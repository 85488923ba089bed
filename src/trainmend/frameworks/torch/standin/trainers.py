"""Trainers that validate after so many steps or epochs are made to validate early."""

import functools
import sys
from collections.abc import Callable
from typing import Any

_VALIDATE_AT = 2  # steps, by when the optimizer has its state


def _adapt_transformers(name: str) -> None:
    flow = sys.modules[name].DefaultFlowCallback
    decide = flow.on_step_end

    def on_step_end(callback: Any, args: Any, state: Any, control: Any, **kwargs: Any) -> Any:
        control.should_evaluate |= state.global_step == _VALIDATE_AT and args.eval_strategy == "steps"
        return decide(callback, args, state, control, **kwargs)

    flow.on_step_end = on_step_end


def _adapt_lightning(name: str) -> None:
    trainer = sys.modules[name].Trainer
    construct = trainer.__init__

    @functools.wraps(construct)
    def validating_every_epoch(*args: Any, **kwargs: Any) -> None:
        construct(*args, **{**kwargs, "val_check_interval": None, "check_val_every_n_epoch": 1})

    trainer.__init__ = validating_every_epoch


AFTER_IMPORT: dict[str, Callable[[], None]] = {
    name: functools.partial(adapt, name)
    for name, adapt in (
        ("transformers.trainer_callback", _adapt_transformers),
        ("lightning.pytorch.trainer.trainer", _adapt_lightning),
        ("pytorch_lightning.trainer.trainer", _adapt_lightning),
    )
}
