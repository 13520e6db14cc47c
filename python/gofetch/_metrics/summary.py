"""The summary so far, for the job itself."""

import json
import os
import subprocess

from .._runtime import abi_gen, program

_PATIENCE = 10


def stats() -> dict[str, float]:
    """The summary so far, as a flat dict of numbers that a logger such as Weights & Biases or TensorBoard takes.

    It covers the whole job, with all of its ranks and workers. docs/metrics.md lists the keys. A call starts a short
    process, so make one for each epoch or each hundred steps. Without `gofetch run` or `enable()`, or if the engine
    cannot be asked, the dict is empty.
    """
    if not os.environ.get(abi_gen.BOARD_VARIABLE):
        return {}
    try:
        command = [program.find(), "stats"]
        asked = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=True)
        return dict(json.loads(asked.stdout))
    except (OSError, ValueError, subprocess.SubprocessError):
        return {}
