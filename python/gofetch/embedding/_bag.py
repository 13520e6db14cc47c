"""Stand-ins for torch.nn.EmbeddingBag and torch.nn.Embedding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import _operators
from ._batch import MODES, NO_PADDING, UNPOOLED
from ._cache import Cache
from ._file import OpenFiles, PathLike, TablePath
from ._module import Self, TableModule, options_of, own_cache, weight_of
from ._server import Settings
from ._table import Rows, Stats, about, store_of

__all__ = ["Embedding", "EmbeddingBag", "Stats"]  # Pickles of format 1 look for Stats here.


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` for inference, with only the hot rows on the device.

    Args:
        weight: the whole table: a matrix in host memory, which is shared and not copied, or the path of a .npy file,
            a safetensors file or a PyTorch checkpoint.
        cache_rows: how many rows the policy keeps on the device.
        key: the table's name, in a file of several tensors.
        policy: "lru", "lfu", "fifo", "arc", "s3fifo", "tinylfu", "lirs", or "learned" with `model`;
            by default "s3fifo" or "learned".
        model: a file from `gofetch train caching`.
        prefetcher: a file from `gofetch train prefetching`, or "markov". It is asked when no batch is announced.
        confidence: the least confidence at which its guesses are fetched.
        prefetch_rows: room for rows fetched ahead, on top of `cache_rows`; by default as many again, up to 65,536.

    The other arguments are those of `torch.nn.EmbeddingBag`.
    """

    def __init__(
        self,
        weight: Tensor | PathLike,
        cache_rows: int,
        *,
        key: str | None = None,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        device: torch.device | str | None = None,
        policy: str | None = None,
        model: PathLike | None = None,
        prefetcher: PathLike | None = None,
        confidence: float = 0.5,
        prefetch_rows: int | None = None,
    ) -> None:
        super().__init__()
        cache = own_cache(weight, key, cache_rows, prefetch_rows, device, policy, model, prefetcher, confidence)
        self._attach(cache, 0, padding_idx, max_norm, norm_type)
        self._set_pooling(mode, include_last_offset)

    def _set_pooling(self, mode: str, include_last_offset: bool) -> None:
        if mode not in MODES:
            raise ValueError(about(self._rows.name, f"mode must be sum, mean or max, not {mode!r}"))
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def _sharing(
        cls, cache: Cache, number: int, mode: str, include_last_offset: bool, **options: Any
    ) -> "EmbeddingBag":
        bag = cls._in_cache(cache, number, **options)
        bag._set_pooling(mode, include_last_offset)
        return bag

    @classmethod
    def from_module(cls, bag: nn.Module, cache_rows: int, **options: Any) -> "EmbeddingBag":
        """A stand-in for a trained module, quantized or not, with a copy of its table in host memory."""
        return _from_module(cls, bag, cache_rows, options)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor | PathLike, freeze: bool = True, **options: Any) -> "EmbeddingBag":
        """As PyTorch's, with the constructor's further arguments. `cache_rows` is by default a tenth of the rows."""
        return _from_pretrained(cls, embeddings, freeze, options)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """As `torch.nn.EmbeddingBag.forward`. No gradient reaches the table."""
        has_end = self.include_last_offset
        if input.is_nested:
            offsets, input, has_end = input.offsets(), input.values(), True  # type: ignore[attr-defined]
            per_sample_weights = None if per_sample_weights is None else per_sample_weights.values()
        self._check_bags(input, offsets, per_sample_weights)
        if self._pools_apart(per_sample_weights):
            return self._pool(_unpooled(self, input), input, offsets, per_sample_weights, has_end)
        inputs = [tensor for tensor in (input, offsets, per_sample_weights) if tensor is not None]
        if offsets is None:
            form, bags = _operators.MATRIX, input.shape[0]
        elif self._rows.name and not has_end:
            form, bags = _operators.STARTS, offsets.shape[0]
        else:
            form, bags = _operators.OWN_BOUNDS if has_end else _operators.OWN_STARTS, offsets.shape[0] - int(has_end)
        layout = [*self._pooling(), 1, int(per_sample_weights is not None), self._number, form]
        like, training = [self._rows.like], self._expects_gradient()
        pooled: Tensor = _operators.lookup(self._cache._handle, like, [bags], training, layout, inputs)[0]
        return pooled

    def _check_bags(self, input: Tensor, offsets: Tensor | None, weights: Tensor | None) -> None:
        self._check_indices(input)
        if offsets is not None:
            self._check_indices(offsets, "offsets")
        if input.dim() != (2 if offsets is None else 1) or (offsets is not None and offsets.dim() != 1):
            reason = "the indices must be a matrix with a bag in each row, or a vector with a vector of offsets"
        elif weights is None:
            return
        elif self.mode != "sum":
            raise NotImplementedError(about(self._rows.name, f"weights need the mode 'sum', not {self.mode!r}"))
        elif weights.shape != input.shape or not weights.is_floating_point():
            reason = "the weights must be floating-point, and have the shape of the indices"
        else:
            return
        raise ValueError(about(self._rows.name, reason))

    def _pools_apart(self, weights: Tensor | None) -> bool:
        """Whether the bags need more than the operator does, so that it only gathers their rows."""
        return self.max_norm is not None or (weights is not None and weights.requires_grad)

    def _pooling(self) -> tuple[int, int]:
        """Its mode and its padding index, as the operators take them."""
        return MODES.index(self.mode), NO_PADDING if self.padding_idx is None else self.padding_idx

    def _pool(
        self, rows: Tensor, input: Tensor, offsets: Tensor | None, weights: Tensor | None, has_end: bool
    ) -> Tensor:
        """Pools from a row for each index."""
        count, device = rows.shape[0], rows.device
        local = torch.arange(count, dtype=input.dtype, device=device).view(input.shape)
        if self.padding_idx is not None:
            local, rows = (
                local.masked_fill(input.to(device) == self.padding_idx, count),
                functional.pad(rows, (0, 0, 0, 1)),
            )
        return functional.embedding_bag(
            local,
            rows,
            None if offsets is None else offsets.to(device),
            self.max_norm,
            self.norm_type,
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(device, rows.dtype),
            include_last_offset=has_end,
            padding_idx=None if self.padding_idx is None else -1,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "_cache" in state else _upgraded(state))  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class Embedding(TableModule):
    """`torch.nn.Embedding` for inference, with only the hot rows on the device. The arguments are `EmbeddingBag`'s."""

    def __init__(
        self,
        weight: Tensor | PathLike,
        cache_rows: int,
        *,
        key: str | None = None,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        device: torch.device | str | None = None,
        policy: str | None = None,
        model: PathLike | None = None,
        prefetcher: PathLike | None = None,
        confidence: float = 0.5,
        prefetch_rows: int | None = None,
    ) -> None:
        super().__init__()
        cache = own_cache(weight, key, cache_rows, prefetch_rows, device, policy, model, prefetcher, confidence)
        self._attach(cache, 0, padding_idx, max_norm, norm_type)

    @classmethod
    def from_module(cls, embedding: nn.Module, cache_rows: int, **options: Any) -> "Embedding":
        """A stand-in for a trained module, quantized or not, with a copy of its table in host memory."""
        return _from_module(cls, embedding, cache_rows, options)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor | PathLike, freeze: bool = True, **options: Any) -> "Embedding":
        """As PyTorch's, with the constructor's further arguments. `cache_rows` is by default a tenth of the rows."""
        return _from_pretrained(cls, embeddings, freeze, options)

    def forward(self, input: Tensor) -> Tensor:
        """As `torch.nn.Embedding.forward`. No gradient reaches the table."""
        self._check_indices(input)
        if input.is_nested:
            return torch.nested.nested_tensor_from_jagged(self(input.values()), input.offsets())  # type: ignore[attr-defined]
        rows = _unpooled(self, input)
        if self.max_norm is not None:
            every = torch.arange(rows.shape[0], device=rows.device)
            rows = functional.embedding(every, rows, max_norm=self.max_norm, norm_type=self.norm_type)
        return rows.view(*input.shape, self.embedding_dim)


def _unpooled(table: TableModule, input: Tensor) -> Tensor:
    layout, like = [UNPOOLED, NO_PADDING, 1, 0, table._number, _operators.MATRIX], [table._rows.like]
    rows: Tensor = _operators.lookup(
        table._cache._handle, like, [input.numel()], table._expects_gradient(), layout, [input]
    )[0]
    return rows


def _from_module(cls: type[Self], module: nn.Module, cache_rows: int, options: dict[str, Any]) -> Self:
    weight, inherited = weight_of(module), options_of(module)
    if ("mode" in inherited) != issubclass(cls, EmbeddingBag):
        raise TypeError(f"{cls.__name__} cannot stand in for {type(module).__name__}")
    rows = weight if weight.is_quantized or weight.is_meta else weight.detach().to("cpu", copy=True)
    table = cls(rows, cache_rows, **({"device": weight.device} | inherited | options))
    return table.train(module.training).requires_grad_(weight.requires_grad)


def _from_pretrained(cls: type[Self], weight: Tensor | PathLike, freeze: bool, options: dict[str, Any]) -> Self:
    if not freeze:
        raise ValueError("these tables are for inference and get no gradient, so freeze must be True")
    options = {name: value for name, value in options.items() if name not in ("sparse", "scale_grad_by_freq")}
    if "cache_rows" not in options:
        options["cache_rows"] = store_of("", weight, OpenFiles(), options.get("key")).shape[0] // 10 + 1
    device = {"device": weight.device} if isinstance(weight, Tensor) else {}
    return cls(weight, **(device | options)).requires_grad_(False)


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Converts a pickle of format 1, in which a table had its cache as a buffer, and its file as a path and offset."""
    state = dict(state)
    host, dtype, old, hot = state.pop("_host"), state.pop("_dtype"), state.pop("_settings"), state["_buffers"]["hot"]
    store = TablePath(old.file, "", (old.rows, state["embedding_dim"]), dtype) if host is None else host
    settings = Settings(old.policy, old.model, old.prefetcher, old.confidence, 0, old.capacity, old.prefetch_rows)
    cache = Cache([Rows("", store, hot.new_empty(0, hot.shape[1]), int8=False)], settings)
    cache._stats[0] = state.pop("stats")
    return state | {"_cache": cache, "_number": 0, "_meant_frozen": False, "_buffers": {}}
