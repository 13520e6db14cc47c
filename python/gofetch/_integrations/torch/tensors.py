"""Turns plain CPU tensors into bytes and back, with their layout."""

import ctypes
import math
import sys
from typing import Any


def plain(tensor: Any) -> bool:
    """Whether a tensor is nothing but numbers in the host's memory."""
    torch = sys.modules["torch"]
    return bool(
        type(tensor) is torch.Tensor
        and tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def _span(shape: list[int], strides: list[int]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def pack(tensor: Any) -> tuple[list[Any], bytes]:
    """A view with gaps is stored without them."""
    if _span(tensor.shape, tensor.stride()) != tensor.numel():
        tensor = tensor.clone()
    description = [str(tensor.dtype).removeprefix("torch."), list(tensor.shape), list(tensor.stride())]
    return description, bytes(memory(tensor))


def memory(tensor: Any) -> memoryview:
    """The bytes of a plain tensor with no gaps, good for as long as the tensor lives."""
    size = tensor.numel() * tensor.element_size()
    return memoryview((ctypes.c_char * size).from_address(tensor.data_ptr()) if size else bytearray()).cast("B")


def unpack(description: list[Any], data: Any) -> Any:
    """Raises ValueError or TypeError if the two do not belong together."""
    torch = sys.modules["torch"]
    name, shape, strides = description
    dtype = getattr(torch, name, None)
    count = math.prod(shape)
    sound = isinstance(dtype, torch.dtype) and min([0, *shape, *strides]) == 0 and _span(shape, strides) == count
    if not sound or count * dtype.itemsize != len(data):  # type: ignore[union-attr]
        raise ValueError("a stored tensor does not match its description")
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    memory(tensor)[:] = data
    return tensor
