"""How tensors and arrays are stored and compared."""

import pickle
import sys
from typing import Any

from .torch import tensors


def reduce(value: Any) -> Any:
    """As `__reduce__`, with the layout kept and no address in the result. NotImplemented for any other value."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if tensors.plain(value):
            return tensors.unpack, tensors.pack(value)
        if value.device.type != "cpu":
            raise pickle.PicklingError("it holds a tensor that is not on the CPU")
        if type(value).__module__.startswith("torchvision.") and not value.requires_grad:
            return _subclass, (value.as_subclass(torch.Tensor), type(value), vars(value))
    if (numpy := sys.modules.get("numpy")) and type(value) is numpy.ndarray:
        axes = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
        if not value.flags.c_contiguous and axes != sorted(axes):  # pickle would put them in C order
            return numpy.transpose, (value.transpose(axes), [axes.index(axis) for axis in range(value.ndim)])
    return NotImplemented


def _subclass(tensor: Any, kind: type, attributes: dict[str, Any]) -> Any:
    tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor


def describe(value: Any) -> Any:
    """What stands for a tensor or a mapped array in a dataset's fingerprint. NotImplemented for any other value."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        data = value.detach().as_subclass(torch.Tensor)
        return tensors.pack(data) if tensors.plain(data) else [id(value), value._version]
    if pickles_plainly(value) and type(value).__name__ == "memmap" and value.filename:
        return [str(value.filename), value.ctypes.data, value.shape, value.strides]
    return NotImplemented


def pickles_plainly(value: Any) -> bool:
    """Whether it is one of NumPy's, whose own pickle says all about it."""
    return type(value).__module__.startswith("numpy")
