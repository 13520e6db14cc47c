"""Attaches GoFetch's hooks to an interpreter, then runs the sitecustomize that this one hides.

Every Python that the job starts reads this file, so it keeps to syntax that even the oldest accepts.
"""

import os
import sys


def _attach(package):  # type: (str) -> None
    # The job's environment may have another GoFetch or none, so the hooks get a name of their own.
    hooks = type(sys)("_gofetch")
    hooks.__path__ = [package]
    sys.modules["_gofetch"] = hooks
    __import__("_gofetch._runtime.startup")
    hooks._runtime.startup.install()


def _log(message):  # type: (str) -> None
    try:
        with open(os.environ["GOFETCH_LOG"], "a") as log:
            log.write("level=WARN msg=" + ascii(message) + " job_pid=" + str(os.getpid()) + "\n")
    except (KeyError, OSError):
        pass


def _main():  # type: () -> None
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        if sys.version_info[:2] >= (3, 10) and os.environ.get("GOFETCH_BOARD") and "_gofetch" not in sys.modules:
            _attach(os.path.dirname(here))
    except Exception as error:  # the job must start, with or without prefetching
        _log("the hooks could not be loaded: " + repr(error))
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_main()
