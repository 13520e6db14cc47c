"""A stand-in for CUDA whose copies happen as late as its ordering allows, so that a missing wait gives wrong data."""

import contextlib
import threading

import torch


class Event:
    def __init__(self, cuda):
        self._cuda, self._after = cuda, cuda.queued

    def synchronize(self):
        self._cuda.unsafe_in_capture()
        self._cuda.run_until(self._after)

    def query(self):
        self._cuda.unsafe_in_capture()
        return self._cuda.done >= self._after

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return 2.0


class SimulatedCuda:
    device = torch.device("cpu")

    def __init__(self, free=1 << 40, has_capture_modes=True):
        self.free, self.queued, self.done = free, 0, 0
        self.buffers, self.protected = [], []
        self._copies, self._lock, self._side = [], threading.RLock(), threading.local()
        self._has_capture_modes, self._relaxed, self._capturing = has_capture_modes, set(), False
        self._capture_broken = False

    @contextlib.contextmanager
    def capture(self):
        """A graph's capture in the default mode, which an unsafe call breaks from any thread that is not relaxed."""
        self._capturing, self._capture_broken = True, False
        try:
            yield
        finally:
            self._capturing = False
        assert not self._capture_broken, "the capture was invalidated"

    def unsafe_in_capture(self):
        if self._capturing and threading.current_thread() not in self._relaxed:
            self._capture_broken = True
            raise RuntimeError("operation not permitted when stream is capturing")

    def can_ignore_captures(self):
        return self._has_capture_modes

    def ignore_captures(self):
        assert self._has_capture_modes
        self._relaxed.add(threading.current_thread())

    def run_until(self, count):
        with self._lock, torch.inference_mode():
            while self.done < count:
                out, source = self._copies.pop(0)
                out.copy_(source)
                self.done += 1

    @contextlib.contextmanager
    def on_side(self):
        self._side.on = True
        yield
        self._side.on = False

    def upload_into(self, out, tensor):
        assert self._side.on, "the copy would hold up the loop's stream"
        assert self.is_pinned(tensor) or not tensor.numel(), "the copy would not be asynchronous"
        with self._lock:
            self._copies.append((out, tensor))
            self.queued += 1

    def upload(self, tensor):
        self.unsafe_in_capture()
        out = torch.ones_like(tensor)
        self.upload_into(out, tensor)
        return out

    def pinned(self, size):
        self.unsafe_in_capture()
        self.buffers.append(torch.zeros(size, dtype=torch.uint8))
        return self.buffers[-1]

    def is_pinned(self, tensor):
        return any(tensor.untyped_storage().data_ptr() == buffer.data_ptr() for buffer in self.buffers)

    def mark(self):
        return Event(self)

    def hand_over(self, arrived, tensors):
        arrived.synchronize()
        self.protected += tensors

    def free_memory(self):
        return self.free

    def enter_thread(self):
        pass

    def follow_loop(self):
        pass
