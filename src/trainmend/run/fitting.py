"""`trainmend.fit`: the engine of `run`, in a process that is already running."""

import sys
from typing import TYPE_CHECKING, TypeVar

from trainmend.errors import TrainmendError
from trainmend.language import Language, Text, choose_language
from trainmend.memory import resident
from trainmend.run import notices
from trainmend.run.imports import ImportWatcher
from trainmend.run.narrator import Narrator
from trainmend.run.options import budget_of, too_old
from trainmend.sizes import format_size, size_argument

if TYPE_CHECKING:
    from trainmend.memory.verdict import Refusal

Model = TypeVar("Model")
_NO_MODEL = Text(
    "fit takes a PyTorch model (a torch.nn.Module), not {kind}",
    "fit 需要一个 PyTorch 模型（torch.nn.Module），而不是 {kind}",
)
_REFUSED = Text(
    "this job cannot train in {budget}, and no weight has been updated. "
    'It needs fit(model, memory="{smallest}").',
    '此任务无法在 {budget} 内训练，权重尚未更新。它需要 fit(model, memory="{smallest}")。',
)


def fit(
    model: Model,
    memory: str | int | None = None,
    *,
    offload: bool = False,
    fast: bool = False,
    lang: Language | None = None,
) -> Model:
    """Keep this thread's training within `memory`, such as "16GB"; by default, within what is free.

    The budget is the whole process's, so one call serves all of a job's models, and a second call
    replaces the first. Returns `model`, unchanged. A budget that cannot be met raises `TrainmendError`
    in the first step, before any weight is updated. `offload` and `fast` are `run`'s flags.

    >>> model = trainmend.fit(model, memory="16GB")  # doctest: +SKIP
    """
    language = choose_language(lang)
    budget = None if memory is None else budget_of(str(memory), "memory=")
    narrator = Narrator(
        lambda text: print(f"trainmend: {notices.line(text, language)}", file=sys.stderr), fast
    )
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise TrainmendError(_NO_MODEL.fill(kind=type(model).__name__))
    if reason := too_old(torch.__version__):
        narrator.stepped_aside(reason)
        return model

    from trainmend.frameworks.torch import adapter
    from trainmend.frameworks.torch.terms import Terms

    def refuse(refusal: "Refusal") -> BaseException:
        sizes = {"budget": format_size(refusal.budget), "smallest": size_argument(refusal.smallest)}
        return TrainmendError(_REFUSED.fill(**sizes))

    terms = Terms(budget, refuse, offload, fast)
    if adapter.amend(terms):
        return model
    adapter.resign()
    imports = next((finder for finder in sys.meta_path if isinstance(finder, ImportWatcher)), None)
    if imports is None:
        sys.meta_path.insert(0, imports := ImportWatcher({}))
    if resident.supported():  # the imports are past, so all that is not a tensor is taken for them
        resident.ResidentMeter(imports.libraries).reclaim()
        imports.assume(resident.resident_size() - adapter.bytes_of_tensors())
    adapter.take_charge(terms, imports.libraries, narrator)
    return model
