"""Says why a training run failed, and makes the same job train.

This module loads inside users' training processes, so every name is imported on first use.
"""

TYPE_CHECKING = False  # type checkers read it as true, and `typing` stays unloaded
if TYPE_CHECKING:
    from trainmend.api import check, explain, plan
    from trainmend.datasets.result import DataCheck, EmptyBatches, Finding
    from trainmend.diagnosis.result import Alternative, Diagnosis, Evidence, Fix, Harmless, Location
    from trainmend.errors import TrainmendError
    from trainmend.forecast.result import Plan, Remedy, Share
    from trainmend.run.fitting import fit

__all__ = [
    "Alternative",
    "DataCheck",
    "Diagnosis",
    "EmptyBatches",
    "Evidence",
    "Finding",
    "Fix",
    "Harmless",
    "Location",
    "Plan",
    "Remedy",
    "Share",
    "TrainmendError",
    "check",
    "explain",
    "fit",
    "plan",
]

_HOMES = {
    **dict.fromkeys(("check", "explain", "plan"), "trainmend.api"),
    **dict.fromkeys(("DataCheck", "EmptyBatches", "Finding"), "trainmend.datasets.result"),
    **dict.fromkeys(("Plan", "Remedy", "Share"), "trainmend.forecast.result"),
    "fit": "trainmend.run.fitting",
    "TrainmendError": "trainmend.errors",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'trainmend' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES.get(name, "trainmend.diagnosis.result")), name)


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext trainmend`."""
    from trainmend import notebook

    notebook.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from trainmend import notebook

    notebook.unload(shell)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
