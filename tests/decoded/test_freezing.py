"""Stored samples come back as they were, and a dataset's fingerprint follows its contents."""

import functools
import itertools
import pickle
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gofetch._integrations.torch import tensors
from gofetch._sample_cache import serialize

TYPES = [torch.uint8, torch.bool, torch.int64, torch.float32, torch.bfloat16, torch.complex64]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), max_size=4), st.sampled_from(TYPES), st.data())
def test_a_tensor_keeps_its_values_type_and_layout(shape, dtype, data):
    tensor = (torch.rand(shape) * 9).to(dtype).permute(data.draw(st.permutations(range(len(shape)))))
    gaps = bool(shape) and data.draw(st.booleans())
    tensor = tensor[1::2] if gaps else tensor
    [back] = pickle.loads(serialize.freeze([tensor]))
    assert back.dtype == dtype and torch.equal(back, tensor)
    assert gaps or back.stride() == tensor.stride()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_an_array_keeps_its_order_of_axes(axes):
    array = np.arange(24).reshape(2, 3, 4).transpose(axes)
    back, part = pickle.loads(serialize.freeze([array, array[::-1, 1:]]))
    assert np.array_equal(back, array) and back.strides == array.strides
    assert np.array_equal(part, array[::-1, 1:])


@pytest.mark.parametrize(
    "description", [["uint8", [5], [1]], ["uint8", [4], [2]], ["load", [4], [1]], ["uint8", [-2, -2], [-2, -1]]]
)
def test_a_description_that_does_not_fit_its_bytes_is_refused(description):
    with pytest.raises(ValueError, match="does not match"):
        tensors.unpack(description, b"1234")


class Holder:
    def __init__(self, value):
        self.value, self.lock, self.me = value, LOCK, self


LOCK = threading.Lock()


def scaled(factor):
    return lambda x: x * factor


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [("a.jpg", 1)] * 5000 + [("b.jpg", n)],
        lambda n: {"size": n},
        lambda n: torch.full((3,), n),
        lambda n: np.full((3, 3), n)[:, 1],
        lambda n: torch.nn.Dropout(n / 10),
        lambda n: functools.partial(max, n),
        lambda n: [lambda x: x + 1, lambda x: x + 2][n - 1],
        lambda n: Holder(n).__repr__,
        lambda n: {"cat": n}.get,
        scaled,
    ],
)
def test_a_fingerprint_differs_exactly_when_the_contents_do(make):
    one, again, other = (serialize.fingerprint(Holder(make(n)))[0] for n in (1, 1, 2))
    assert one == again != other
