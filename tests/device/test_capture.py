"""The prefetcher's thread beside a CUDA graph's capture, on the simulated device. test_gpu.py has the real one."""

import threading

import pytest
import torch
from simulated import SimulatedCuda

from gofetch import device
from gofetch.device import _depth, _lanes
from harness import TIMEOUT, wait_until


def prefetch(loader, cuda, ahead):
    return device.Prefetcher(loader, _lanes.CudaLane(cuda), _depth.Depth(8, 8), None, ahead)


def capture_while_batches_are_sent(cuda):
    """Gives the batches that the thread sent, each into a new buffer, during a capture."""
    capturing = threading.Event()

    def growing():
        for i in range(6):
            assert i == 0 or capturing.wait(TIMEOUT)
            yield torch.full((100 << i,), i)

    loader = prefetch(growing(), cuda, ahead=True)
    batches = iter(loader)
    next(batches)
    with cuda.capture():
        capturing.set()
        wait_until(lambda: any(isinstance(item, BaseException) for item in [*loader._last.queue]))  # the epoch's end
    return [int(batch[-1]) for batch in batches]


def test_the_thread_works_through_a_capture_and_the_loop_keeps_its_mode():
    cuda = SimulatedCuda()
    assert capture_while_batches_are_sent(cuda) == [1, 2, 3, 4, 5]
    with pytest.raises(RuntimeError, match="not permitted"), cuda.capture():
        cuda.pinned(1)


def test_a_thread_that_would_break_a_capture_runs_only_on_request():
    with pytest.raises(AssertionError, match="invalidated"):
        capture_while_batches_are_sent(SimulatedCuda(has_capture_modes=False))
    loader = prefetch([torch.ones(1)] * 5, SimulatedCuda(has_capture_modes=False), ahead=None)
    assert len(list(loader)) == 5
    assert loader.statistics.depth == 0 and "CUDA graph" in loader.statistics.reason


@pytest.mark.skipif(not (torch.version.cuda or torch.version.hip), reason="this torch is built without GPU support")
def test_torchs_runtime_exports_the_function_that_sets_the_mode():
    assert _lanes.capture_mode_setter() is not None
