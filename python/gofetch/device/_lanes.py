"""Ways to a device. `send` may run on another thread than `receive`, ahead of it."""

import ctypes
import dataclasses
import functools
import os
import sys
import time
from typing import Any

import torch

from .._integrations.torch import tensors as _tensors
from . import _nests

ALIGNMENT = 256
_CAPTURE_MODE_RELAXED = 2


def choose(device: torch.device | str | int | None) -> torch.device:
    """By default the current GPU, or the CPU where there is none."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen.type != "cuda":
        return chosen
    if not torch.cuda.is_available():
        raise RuntimeError(f"{chosen} was asked for, but torch sees no GPU; leave `device` out to use the CPU")
    # Another thread has another current device, so it is named now.
    return torch.device("cuda", torch.cuda.current_device() if chosen.index is None else chosen.index)


def place(sizes: list[int]) -> tuple[list[int], int]:
    """Where each of some tensors goes in one buffer, aligned for any type, and how large that has to be."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end)
        end += -(-size // ALIGNMENT) * ALIGNMENT
    return offsets, end


@dataclasses.dataclass
class Parcel:
    """A batch on its way."""

    batch: Any
    size: int
    tensors: list[torch.Tensor] = dataclasses.field(default_factory=list)
    began: Any = None
    arrived: Any = None


class Lane:
    """Moves tensors with `to`, as for a CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = 0.0
        """Spent in copies so far."""

    def obstacle(self) -> str | None:
        """Why `send` must not run on a thread of its own."""
        return None

    def enter_thread(self) -> None:
        pass

    def give_back(self) -> None:
        """Waits until no copy is reading the loader's own memory, which it may fill again for its next batch."""

    def send(self, batch: Any) -> Parcel:
        began, parcel = time.perf_counter(), Parcel(None, 0)

        def move(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            parcel.size += _nests.size(leaf)
            return leaf.to(self.device)

        parcel.batch = _nests.apply(move, batch)
        self.seconds += time.perf_counter() - began
        return parcel

    def receive(self, parcel: Parcel) -> Any:
        """Objects that move themselves do so now, since their tensors could not be protected on another stream."""

        def move(leaf: Any) -> Any:
            movable = not isinstance(leaf, torch.Tensor | type) and callable(getattr(leaf, "to", None))
            moved = leaf.to(self.device) if movable else None
            return leaf if moved is None else moved

        return _nests.apply(move, parcel.batch)

    def free_memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 if sys.platform == "linux" else 1 << 32


@functools.cache
def capture_mode_setter() -> Any:
    """The runtime's function that sets a thread's capture mode, which torch links to and does not expose, or None."""
    name = "hipThreadExchangeStreamCaptureMode" if torch.version.hip else "cudaThreadExchangeStreamCaptureMode"
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


class Cuda:
    """What a lane needs of CUDA, so that a test can put a simulated device in its place."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Streams are handed out in turn from a pool for each priority, and torch captures on one of priority 0.
        self.side: Any = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    def can_ignore_captures(self) -> bool:
        return capture_mode_setter() is not None

    def ignore_captures(self) -> None:
        """Lets this thread allocate and wait while another captures a graph, which by default would break both."""
        if status := capture_mode_setter()(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED))):
            raise RuntimeError(f"CUDA refused to set a thread's capture mode (error {status}); pass ahead=False")

    def enter_thread(self) -> None:
        torch.cuda.set_device(self.device)

    def on_side(self) -> Any:
        return torch.cuda.stream(self.side)

    def mark(self) -> Any:
        """An event after all that the side stream has been given."""
        event: Any = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        event.record(self.side)
        return event

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        return tensor.is_pinned()

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, non_blocking=True)

    def upload_into(self, out: torch.Tensor, tensor: torch.Tensor) -> None:
        out.copy_(tensor, non_blocking=True)

    def follow_loop(self) -> None:
        """The side stream waits for the loop's, which may still be using memory that has been handed out again."""
        self.side.wait_stream(torch.cuda.current_stream(self.device))

    def hand_over(self, arrived: Any, tensors: list[torch.Tensor]) -> None:
        """The loop's stream waits for the copy, and the allocator for the loop. The host waits for neither."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(arrived)
        for tensor in tensors:
            tensor.record_stream(stream)

    def free_memory(self) -> int:
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused


class CudaLane(Lane):
    """Copies on a side stream from two pinned buffers, so that one is filled while the other is read."""

    def __init__(self, cuda: Cuda) -> None:
        super().__init__(cuda.device)
        self._cuda = cuda
        self._buffers: list[tuple[torch.Tensor | None, Any]] = [(None, None)] * 2  # each with its last copy's end
        self._untimed: list[tuple[Any, Any]] = []
        self._borrowed: Any = None  # the end of the last copy from a loader's own pinned memory

    def give_back(self) -> None:
        if self._borrowed is not None:
            self._borrowed.synchronize()

    def obstacle(self) -> str | None:
        return (
            None if self._cuda.can_ignore_captures() else "with this build of torch a thread could break a CUDA graph"
        )

    def enter_thread(self) -> None:
        self._cuda.enter_thread()
        if self._cuda.can_ignore_captures():
            self._cuda.ignore_captures()

    def send(self, batch: Any) -> Parcel:
        cuda = self._cuda
        tensors = {id(leaf): leaf for leaf in _nests.leaves(batch) if _tensors.plain(leaf)}
        parcel = Parcel(None, sum(map(_nests.size, tensors.values())))
        loose = {name: tensor for name, tensor in tensors.items() if tensor.numel() and not cuda.is_pinned(tensor)}
        buffer = self._stage(loose)
        with cuda.on_side():
            parcel.began = cuda.mark()
            try:
                copies = {name: cuda.upload(loose.get(name, tensor)) for name, tensor in tensors.items()}
            finally:
                parcel.arrived = cuda.mark()
                self._buffers = [self._buffers[1], (buffer, parcel.arrived)]
                if any(tensor.numel() and name not in loose for name, tensor in tensors.items()):
                    self._borrowed = parcel.arrived
        parcel.batch, parcel.tensors = _nests.apply(lambda leaf: copies.get(id(leaf), leaf), batch), [*copies.values()]
        return parcel

    def _stage(self, loose: dict[int, torch.Tensor]) -> torch.Tensor | None:
        """Replaces each tensor by a pinned copy with the layout that `to` would give it."""
        offsets, size = place([_nests.size(tensor) for tensor in loose.values()])
        buffer, read = self._buffers[0]
        if read is not None:
            read.synchronize()
        if not size:
            return buffer
        with torch.inference_mode(False):  # a buffer made within it could not be written outside
            if buffer is None or len(buffer) < size:
                buffer = self._cuda.pinned(size)
        for (name, tensor), offset in zip(list(loose.items()), offsets, strict=True):
            strides = torch.empty_like(tensor, device="meta").stride()
            room = buffer[offset : offset + _nests.size(tensor)].view(tensor.dtype)
            loose[name] = room.as_strided(tensor.shape, strides).copy_(tensor)
        return buffer

    def receive(self, parcel: Parcel) -> Any:
        self._cuda.hand_over(parcel.arrived, parcel.tensors)
        self._untimed.append((parcel.began, parcel.arrived))
        while self._untimed and self._untimed[0][1].query():
            began, arrived = self._untimed.pop(0)
            self.seconds += began.elapsed_time(arrived) / 1000
        # What is left is unusual: sparse, of a subclass, in need of a gradient, or on another GPU.
        parcel.batch = _nests.apply(lambda x: x.to(self.device) if isinstance(x, torch.Tensor) else x, parcel.batch)
        return super().receive(parcel)

    def free_memory(self) -> int:
        return self._cuda.free_memory()


def lane_to(device: torch.device) -> Lane:
    return CudaLane(Cuda(device)) if device.type == "cuda" else Lane(device)
