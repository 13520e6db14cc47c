"""What the modules of one table have in common: their weight, their checkpoints and their moves."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ._cache import Cache, settings_of
from ._file import OpenFiles, PathLike, TableFile
from ._server import TableError
from ._table import Rows, Stats, about, store_of

MAX_DEFAULT_PREFETCH_ROWS = 1 << 16
# In a state dict, stands for rows that have been dealt with.
LOADED = object()
QUANTIZED_WEIGHT, QUANTIZED_DTYPE = "_packed_params._packed_weight", "_packed_params.dtype"

Self = TypeVar("Self", bound="TableModule")


class TableModule(nn.Module):
    """One table of a cache."""

    _version = 2  # Checkpoints of version 1 lack the rows.

    def _attach(
        self, cache: Cache, number: int, padding_idx: int | None, max_norm: float | None, norm_type: float
    ) -> None:
        self._cache, self._number = cache, number
        rows = self._rows
        self.num_embeddings, self.embedding_dim = rows.store.shape[0], rows.like.shape[1]
        if padding_idx is not None and not -self.num_embeddings <= padding_idx < self.num_embeddings:
            reason = f"padding_idx {padding_idx} is out of range for a table of {self.num_embeddings} rows"
            raise IndexError(about(rows.name, reason))
        self.padding_idx = None if padding_idx is None else padding_idx % self.num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self._meant_frozen = False

    @classmethod
    def _in_cache(
        cls: type[Self],
        cache: Cache,
        number: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
    ) -> Self:
        module = cls.__new__(cls)
        nn.Module.__init__(module)
        module._attach(cache, number, padding_idx, max_norm, norm_type)
        return module

    @property
    def _rows(self) -> Rows:
        return self._cache._latest.tables[self._number]

    def _expects_gradient(self) -> bool:
        return self.training and not self._meant_frozen and torch.is_grad_enabled()

    def _check_indices(self, indices: Tensor, kind: str = "indices") -> None:
        if not isinstance(indices, Tensor) or indices.dtype not in (torch.int64, torch.int32):
            found = getattr(indices, "dtype", type(indices).__name__)
            raise TypeError(about(self._rows.name, f"{kind} must be a tensor of int32 or int64, not {found}"))

    def _announced(self, input: Tensor) -> tuple[int, Tensor]:
        self._check_indices(input)
        return self._number, (input.values() if input.is_nested else input).reshape(-1).to("cpu", copy=True)

    def prefetch(self, input: Tensor) -> None:
        """Announce the indices of a batch that comes after the next lookup, in the order that batches will come.

        They travel with that lookup, and their rows are fetched while the program works on its result.
        """
        self._cache._version().announce([self._announced(input)])

    def swap(self, weight: Tensor | PathLike, *, key: str | None = None) -> None:
        """Replace the rows while lookups go on. A batch gets only old rows or only new ones."""
        if key is None:
            self._cache.swap({self._rows.name: weight})
        else:
            rows = self._rows.replaced(store_of(self._rows.name, weight, OpenFiles(), key, copy=True))
            self._cache._replace({self._number: rows}, start=True)

    def close(self) -> None:
        """End the Go process. A later lookup starts another, with an empty cache."""
        self._cache.close()

    @property
    def stats(self) -> Stats:
        return self._cache._stats[self._number]

    @stats.setter
    def stats(self, stats: Stats) -> None:
        self._cache._stats[self._number] = stats

    @property
    def weight(self) -> Tensor:
        """All the rows, as they are stored, on the CPU. Writing to them changes the table, and never its file."""
        return self._rows.lend()

    @property
    def hot(self) -> Tensor:
        """The cache's memory on the device, as rows of this table's kind."""
        return self._cache._version().cached_rows(self._number)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self.swap(value)
        else:
            super().__setattr__(name, value)

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        self._meant_frozen = not requires_grad
        return self

    def _apply(self: Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        rows = self._rows
        with torch.inference_mode(False):
            like = fn(rows.like)
        if (like.dtype, like.device) != (rows.like.dtype, rows.like.device):
            self._cache._replace({self._number: rows.moved(like)})
        return self

    def _replicate_for_data_parallel(self: Self) -> Self:
        return self  # Replicas share the cache, so they take turns at it.

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        rows = self._cache._version().tables[self._number]
        store = rows.open(OpenFiles())
        if isinstance(store, TableFile):
            weight = store.mapped() if keep_vars else store.file.snapshot(store.key)
        else:
            weight = store.detach() if rows.file is None or keep_vars else store.clone()
        destination[prefix + "weight"] = weight

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        others = {key: value for key, value in state_dict.items() if key not in self._keys(prefix)}
        super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        try:
            if rows := self._take_rows(state_dict, prefix, local_metadata.get("assign_to_params_buffers", False)):
                self._cache._replace({self._number: rows})
            elif prefix + "weight" in state_dict:
                pass
            elif local_metadata.get("version") == 1:
                reason = (
                    f"the checkpoint lacks {prefix}weight, which GoFetch used not to save; the table keeps its rows"
                )
                warnings.warn(f"gofetch: {reason}", stacklevel=2)
            else:
                missing_keys.append(prefix + "weight")
        except ValueError as error:
            error_msgs.append(str(error))

    @staticmethod
    def _keys(prefix: str) -> tuple[str, str, str]:
        return prefix + "weight", prefix + QUANTIZED_WEIGHT, prefix + QUANTIZED_DTYPE

    def _take_rows(self, state_dict: dict[str, Any], prefix: str, assign: bool) -> Rows | None:
        """The table with a checkpoint's rows. A file is never written: other rows than its own go to host memory."""
        key, old = next((key for key in self._keys(prefix)[:2] if key in state_dict), None), self._rows
        if key is None or (weight := state_dict[key]) is LOADED:
            return None
        if not isinstance(weight, Tensor) or not (old.int8 or weight.is_floating_point()):
            raise ValueError(f"{key} must be a floating-point tensor, not {getattr(weight, 'dtype', type(weight))}")
        store = store_of(key, weight, OpenFiles())
        if tuple(store.shape) != tuple(old.store.shape) and old.int8 == (store.dtype == torch.uint8):
            raise ValueError(
                f"size mismatch for {key}: {tuple(store.shape)}, and the table has {tuple(old.store.shape)}"
            )
        with contextlib.suppress(TableError):
            old.open(OpenFiles())
        dtype = weight.dtype if assign and not old.int8 else None
        if isinstance(old.store, TableFile) and isinstance(store, Tensor) and old.store.holds(store):
            return old.replaced(old.store, dtype)
        return old.replaced(store_of(key, weight, OpenFiles(), copy=not assign), dtype)

    def extra_repr(self) -> str:
        settings = self._cache._settings
        size = f"cache_bytes={settings.cache_bytes}" if settings.cache_bytes else f"cache_rows={settings.capacity}"
        return f"{self.num_embeddings}, {self.embedding_dim}, {size}, policy={settings.policy!r}"


class LoadTogether:
    """A hook that has a module's tables take a checkpoint's rows at one moment, or not at all if any do not fit."""

    def __init__(self, tables: Mapping[str, TableModule]) -> None:
        self.tables = tables

    @classmethod
    def register(cls, module: nn.Module, tables: Mapping[str, TableModule]) -> None:
        """The tables share a cache, and are given by their paths in the module."""
        module._register_load_state_dict_pre_hook(cls(tables))  # type: ignore[no-untyped-call]

    def __call__(self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *lists: Any) -> None:
        new, errors, assign = {}, [], metadata.get("assign_to_params_buffers", False)
        for path, table in self.tables.items():
            try:
                if (rows := table._take_rows(state_dict, f"{prefix}{path}.", assign)) is None:
                    continue
                new[table._number] = rows
            except ValueError as error:
                errors.append(str(error))
            state_dict[f"{prefix}{path}.weight"] = LOADED
        lists[-1].extend(errors)
        if new and not errors:
            table._cache._replace(new)


def own_cache(
    weight: Tensor | PathLike,
    key: str | None,
    cache_rows: int,
    prefetch_rows: int | None,
    device: torch.device | str | None,
    *choices: Any,
) -> Cache:
    """A cache for one table. Bad settings are reported here and now."""
    rows = Rows.of("", store_of("", weight, OpenFiles(), key), None, device)
    if prefetch_rows is None:
        prefetch_rows = min(cache_rows, MAX_DEFAULT_PREFETCH_ROWS)
    if cache_rows < 1:
        raise ValueError(f"a capacity of {cache_rows} holds nothing; cache_rows must be at least 1")
    if prefetch_rows < 0:
        raise ValueError("prefetch_rows cannot be negative")
    capacity = min(cache_rows, rows.store.shape[0])
    cache = Cache(
        [rows], settings_of(*choices, capacity=capacity, prefetch_rows=min(prefetch_rows, rows.store.shape[0]))
    )
    cache._latest.start()
    return cache


def weight_of(module: Any) -> Tensor:
    """That of one of PyTorch's embedding modules, quantized or not."""
    if getattr(module, "dtype", None) == torch.quint4x2:
        raise ValueError("a quantized table needs 8 bits and a scale for each row, and this module has 4")
    weight: Tensor = module.weight() if callable(module.weight) else module.weight
    return weight


def options_of(module: nn.Module) -> dict[str, Any]:
    """Its options. A quantized module has fewer, and always sums."""
    weight = weight_of(module)
    names = ["include_last_offset"] + ([] if weight.is_quantized else ["mode", "padding_idx", "max_norm", "norm_type"])
    options = {name: getattr(module, name) for name in names if hasattr(module, name)}
    return {"mode": "sum"} | options if "include_last_offset" in options else options
