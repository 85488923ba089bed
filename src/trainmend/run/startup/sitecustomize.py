"""Python imports this at start-up, since `trainmend run` puts its folder first on PYTHONPATH.

Any interpreter under the job's launcher may get here, with or without trainmend installed.
"""

import os
import sys


def _start_guest(startup: str) -> None:
    import importlib.util

    # Loaded by path: putting our site-packages on sys.path would change what the job imports.
    package = os.path.dirname(os.path.dirname(startup))
    spec = importlib.util.spec_from_file_location("trainmend", os.path.join(package, "__init__.py"))
    if spec and spec.loader:
        sys.modules["trainmend"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["trainmend"])
        importlib.import_module("trainmend.run.inside.guest").start()


def _run_their_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)  # the import under way expects to find one


def _main() -> None:
    startup = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != startup]
    try:
        _run_their_sitecustomize()
    finally:
        try:
            _start_guest(startup)
        except Exception:  # too old a Python, most likely; the supervisor says so if no guest reports
            sys.modules.pop("trainmend", None)


_main()
