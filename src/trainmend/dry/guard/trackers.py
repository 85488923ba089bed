"""Switches experiment trackers off by their own means, so that the script goes on without them.

This is for the script's sake. Whatever a tracker still tries to send, the network's guard refuses.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from trainmend.dry.guard.ledger import Ledger
from trainmend.dry.guard.patching import Call, Libraries, patch

_ENVIRONMENT = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}

_LOGINS = ("wandb", "swanlab", "comet_ml")

_PUSHES = (
    "create_branch",
    "create_commit",
    "create_repo",
    "create_tag",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
)


def _forced(folder: Path) -> tuple[tuple[str, str, int | None, str, object], ...]:
    """Arguments that outrank the environment: module, attribute, position, keyword, and our value."""
    runs = (folder / "mlruns").as_uri()
    return (
        ("wandb", "init", None, "mode", "disabled"),
        ("swanlab", "init", None, "mode", "disabled"),
        ("neptune", "Run.__init__", None, "mode", "debug"),
        ("comet_ml", "Experiment.__init__", None, "disabled", True),
        ("comet_ml", "start", None, "online", False),
        ("clearml", "Task.init", None, "auto_resource_monitoring", False),
        ("aim", "Run.__init__", None, "repo", str(folder / "aim")),
        ("mlflow.tracking._tracking_service.utils", "_get_store", 0, "store_uri", runs),
        ("mlflow.tracking._model_registry.utils", "_get_store", 0, "store_uri", runs),
    )


class _Pushed(str):
    """What scripts read from the Hub's answer to a push."""

    repo_id = url = commit_url = repo_url = oid = ""
    pr_url = None


def disable(libraries: Libraries, ledger: Ledger, temporary: str) -> None:
    def force(
        tracker: str, slot: tuple[int | None, str, object], original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        ledger.block(tracker)
        call = Call(args, kwargs)
        call.set(*slot)
        return call.make(original)

    def push(_: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        ledger.block("Hugging Face Hub")
        answer = _Pushed()
        answer.repo_id = Call(args, kwargs).get(1, "repo_id", "")
        if not kwargs.get("run_as_future"):
            return answer
        future: Future[_Pushed] = Future()
        future.set_result(answer)
        return future

    def disable_pushes(hub: ModuleType) -> None:
        for name in _PUSHES:
            patch(hub, f"HfApi.{name}", push)
            if hasattr(hub, name) and hasattr(hub, "api"):  # a method, bound before we came
                setattr(hub, name, getattr(hub.api, name))

    os.environ.update(_ENVIRONMENT)
    for module, attribute, position, keyword, value in _forced(Path(temporary)):
        tracker = module.partition(".")[0].removesuffix("_ml")
        libraries.patch(module, attribute, partial(force, tracker, (position, keyword, value)))
    for module in _LOGINS:
        libraries.patch(module, "login", lambda *args, **kwargs: True)
    libraries.on_import("huggingface_hub.hf_api", disable_pushes)
