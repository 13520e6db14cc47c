"""Checks a collection's batch, and groups its features for the operators. Only their kinds count, not their sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from . import _operators
from ._bag import EmbeddingBag
from ._batch import NO_PADDING, UNPOOLED
from ._table import about

# A matrix with a bag in each row, or indices and offsets, or either of these with weights.
Bags = Tensor | Sequence[Tensor | None]
# An output's name, the key of its feature, and its table.
Output = tuple[str, str, EmbeddingBag]


class Layout:
    """How batches of one kind are looked up. The features are in the order of their groups."""

    def __init__(self) -> None:
        self.words: list[int] = []  # the operator's `layout`
        self.like: list[Tensor] = []
        self.groups: list[tuple[int, int]] = []  # each one's range of features
        self.inputs: list[tuple[str, int | None]] = []  # a key, and which of its tensors
        # By feature: the input or key that gives its length, whether it is unpooled, and 1 if its offsets have an end.
        self.sizes: list[tuple[int, bool, int]] = []
        self.order: list[tuple[str, int]] = []  # each output's feature
        # The outputs that the operator only gathers, and whether their offsets have an end.
        self.apart: list[tuple[str, str, EmbeddingBag, bool]] = []

    def begin_group(self, bag: EmbeddingBag, features: int, words: list[int]) -> None:
        self.groups.append((len(self.sizes), len(self.sizes) + features))
        self.like.append(bag._rows.like)
        self.words += words


def form_of(bags: Any) -> object:
    """All that a layout takes from a feature."""
    if isinstance(bags, Tensor):
        return bags.dtype, bags.ndim, bags.is_nested
    if not isinstance(bags, (tuple, list)):
        return None
    if len(bags) == 2 and type(bags[0]) is type(bags[1]) is Tensor:
        return bags[0].dtype, bags[0].ndim, bags[1].dtype, bags[1].ndim
    if len(bags) == 3 and isinstance(bags[0], Tensor) and isinstance(bags[2], Tensor):
        return form_of(bags[:2]), bags[2].dtype, bags[2].requires_grad, bags[2].shape == bags[0].shape
    return [form_of(part) if isinstance(part, Tensor) else type(part) for part in bags]


def parts_of(bag: EmbeddingBag, bags: Any) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """A feature's indices, offsets and weights."""
    if isinstance(bags, Tensor) and not bags.is_nested:
        return bags, None, None
    if not isinstance(bags, (tuple, list)) or len(bags) not in (2, 3):
        raise TypeError(
            about(bag._rows.name, "a feature is a matrix, (indices, offsets) or (indices, offsets, weights)")
        )
    return bags[0], bags[1], bags[2] if len(bags) == 3 else None


def check_keys(outputs: list[Output], features: Mapping[str, Bags]) -> None:
    taken = {key for _, key, _ in outputs}
    for key in features:
        if key not in taken:
            raise KeyError(f"no table takes the feature {key!r}; they take {', '.join(sorted(taken))}")


def _grouped(outputs: list[Output], weights: list[Tensor | None]) -> list[list[int]]:
    """The positions of the outputs that can be pooled in one call."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for at, (_, _, bag) in enumerate(outputs):
        rows, alone = bag._rows, bag.padding_idx is not None or bag._pools_apart(weights[at])
        kind = (at,) if alone else (rows.like.dtype, rows.int8, bag.embedding_dim, bag.mode, weights[at] is None)
        groups.setdefault(kind, []).append(at)
    return list(groups.values())


def _order(outputs: list[Output], groups: list[list[int]]) -> list[tuple[str, int]]:
    features = {at: feature for feature, at in enumerate([at for group in groups for at in group])}
    return [(name, features[at]) for at, (name, _, _) in enumerate(outputs)]


def dict_layout(outputs: list[Output], features: Mapping[str, Bags], all_have_ends: bool = False) -> Layout:
    check_keys(outputs, features)
    outputs = [output for output in outputs if output[1] in features]
    parts = [parts_of(bag, features[key]) for _, key, bag in outputs]
    for at, (_, _, bag) in enumerate(outputs):
        bag._check_bags(*parts[at])
    layout, groups = Layout(), _grouped(outputs, [weights for _, _, weights in parts])
    for group in groups:
        bag, weights = outputs[group[0]][2], parts[group[0]][2]
        apart = bag._pools_apart(weights)
        weighted = weights is not None and not apart
        pooling = (UNPOOLED, NO_PADDING) if apart else bag._pooling()
        layout.begin_group(bag, len(group), [*pooling, len(group), int(weighted)])
        for at in group:
            name, key, bag = outputs[at]
            form, has_end = _operators.MATRIX, all_have_ends or bag.include_last_offset
            layout.inputs.append((key, None if isinstance(features[key], Tensor) else 0))
            if apart:
                layout.apart.append((name, key, bag, has_end))
            elif parts[at][1] is not None:
                form = _operators.BOUNDS if has_end else _operators.STARTS
                layout.inputs.append((key, 1))
            layout.sizes.append((len(layout.inputs) - 1, apart, int(form == _operators.BOUNDS)))
            layout.inputs += [(key, 2)] if weighted else []
            layout.words += [bag._number, form]
    layout.order = _order(outputs, groups)
    return layout


def bounded_layout(outputs: list[Output], features: Mapping[str, Bags]) -> Layout:
    """That of a keyed jagged batch that has been split into a dict."""
    return dict_layout(outputs, {key: features[key] for _, key, _ in outputs}, all_have_ends=True)


def jagged_layout(
    outputs: list[Output], keys: list[str], values: Tensor, offsets: Tensor, weights: Tensor | None
) -> Layout:
    """If it has an output `apart`, the batch must be split instead."""
    layout, places = Layout(), {key: at for at, key in enumerate(keys)}
    for name, key, bag in outputs:
        if key not in places:
            raise KeyError(about(bag._rows.name, f"the batch lacks its feature {key!r}"))
        bag._check_bags(values, offsets, weights)
        if bag._pools_apart(weights):
            layout.apart.append((name, key, bag, True))
    groups = _grouped(outputs, [weights] * len(outputs))
    for group in groups:
        layout.begin_group(outputs[group[0]][2], len(group), [*outputs[group[0]][2]._pooling(), len(group)])
        for at in group:
            _, key, bag = outputs[at]
            layout.sizes.append((places[key], False, 0))
            layout.words += [bag._number, places[key]]
    layout.order = _order(outputs, groups)
    return layout
