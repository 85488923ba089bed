"""Python imports this at start-up, since `trainmend run` puts its folder first on PYTHONPATH.

Any interpreter under the job's launcher may get here, with or without trainmend installed. So this file
is also valid Python 2.
"""

import os
import sys


def _start_guest(startup):  # type: (str) -> None
    import importlib.util

    # Loaded by path: putting our site-packages on sys.path would change what the job imports.
    package = os.path.dirname(os.path.dirname(startup))
    spec = importlib.util.spec_from_file_location("trainmend", os.path.join(package, "__init__.py"))
    if spec and spec.loader:
        sys.modules["trainmend"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["trainmend"])
        importlib.import_module("trainmend.run.inside.guest").start()


def _run_their_sitecustomize():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)  # the import under way expects to find one


def _main():  # type: () -> None
    startup = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != startup]
    try:
        _run_their_sitecustomize()
    finally:
        try:
            if sys.version_info >= (3, 10):  # noqa: UP036
                _start_guest(startup)
        except Exception:  # the job runs unwatched
            for name in [name for name in sys.modules if name.partition(".")[0] == "trainmend"]:
                del sys.modules[name]


_main()
