"""The tiered EmbeddingBag."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._file import TableFile, TablePath
from ._server import MAX_INDICES, Plan, Server, Settings, TableError

PathLike = str | os.PathLike[str]
MAX_DEFAULT_PREFETCH_ROWS = 1 << 16


@dataclass
class Stats:
    """Counts since the table was made. A row counts once in a batch, however often the batch names it."""

    batches: int = 0
    indices: int = 0
    hits: int = 0  # rows that the policy had kept
    prefetched: int = 0  # rows that had been fetched ahead
    on_demand: int = 0  # rows that a lookup had to fetch
    wasted: int = 0  # rows fetched ahead, and dropped unused


class EmbeddingBag(nn.Module):
    """`torch.nn.EmbeddingBag` for inference, with only the hot rows on the device.

    Args:
        weight: the whole table: a matrix in host memory, which is shared and not copied, or the path of a .npy file.
        cache_rows: how many rows the policy keeps on the device.
        policy: "lru", "lfu", "fifo", "arc", "s3fifo", or "learned" with `model`; by default "s3fifo" or "learned".
        model: a file from `gofetch train caching`.
        prefetcher: a file from `gofetch train prefetching`, or "markov". It is asked when no batch is announced.
        confidence: the least confidence at which its guesses are fetched.
        prefetch_rows: room for rows fetched ahead, on top of `cache_rows`; by default as many again, up to 65,536.

    The other arguments are those of `torch.nn.EmbeddingBag`.
    """

    # The cached rows. They are not a buffer: only this process's server knows which row is in which slot, and
    # PyTorch copies buffers between ranks, replicas and averaged models.
    hot: Tensor
    _store: Tensor | TableFile | TablePath  # the whole table
    _cached_version: int  # the version counter of a table in memory, when the server started
    _server: Server | None
    _unsent: list[Tensor]  # announced batches that Go has yet to hear of
    _known_batches: int  # announced batches that have yet to be looked up

    def __init__(
        self,
        weight: Tensor | PathLike,
        cache_rows: int,
        *,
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
        store = _in_host_memory(weight) if isinstance(weight, Tensor) else TableFile(weight)
        if len(store.shape) != 2 or 0 in store.shape or not store.dtype.is_floating_point:
            found = f"{store.dtype} of shape {tuple(store.shape)}"
            raise ValueError(f"a table is a floating-point matrix that is not empty, not {found}")
        rows, self.embedding_dim = store.shape
        if prefetch_rows is None:
            prefetch_rows = min(cache_rows, MAX_DEFAULT_PREFETCH_ROWS)
        if cache_rows < 1:
            raise ValueError(f"a capacity of {cache_rows} holds nothing; cache_rows must be at least 1")
        if prefetch_rows < 0 or not 0 <= confidence <= 1:
            raise ValueError("prefetch_rows cannot be negative, and confidence must be from 0 to 1")
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be sum, mean or max, not {mode!r}")
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise IndexError(f"padding_idx {padding_idx} is out of range for a table of {rows} rows")
        if model is not None and policy not in (None, "learned"):
            raise ValueError(f"a model is for the learned policy, not for {policy!r}")

        self.num_embeddings, self.mode, self.include_last_offset = rows, mode, include_last_offset
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.max_norm, self.norm_type = max_norm, norm_type
        self.stats = Stats()
        self._store = store
        self._settings = Settings(
            rows=rows,
            row_bytes=self.embedding_dim * store.dtype.itemsize,
            capacity=min(int(cache_rows), rows),
            prefetch_rows=min(int(prefetch_rows), rows),
            policy=policy or ("s3fifo" if model is None else "learned"),
            model=os.path.abspath(model) if model else "",
            prefetcher="markov" if prefetcher == "markov" else os.path.abspath(prefetcher) if prefetcher else "",
            confidence=float(confidence),
        )
        self._allocate(store.dtype, device)
        self._reset()
        self._gather(torch.empty(0, dtype=torch.int64, device="cpu"))  # Bad settings are reported here and now.
        self.stats = Stats()

    @classmethod
    def from_module(cls, bag: nn.EmbeddingBag, cache_rows: int, **options: Any) -> "EmbeddingBag":
        """A stand-in for a trained module, with a copy of its table in host memory."""
        names = ("mode", "include_last_offset", "padding_idx", "max_norm", "norm_type")
        inherited = {"device": bag.weight.device, **{name: getattr(bag, name) for name in names}}
        return cls(_in_host_memory(bag.weight, copy=True), cache_rows, **(inherited | options))

    def prefetch(self, input: Tensor) -> None:
        """Announce the indices of a batch that comes after the next lookup, in the order that batches will come.

        They travel with that lookup, and their rows are fetched while the program works on its result.
        """
        indices = _flat_indices(input.values() if input.is_nested else input).clone()
        with self._own_lock():
            if sum(map(len, self._unsent)) + len(indices) <= MAX_INDICES:
                self._unsent.append(indices)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """As `torch.nn.EmbeddingBag.forward`. No gradient reaches the table."""
        if input.is_nested:
            offsets, input, include_last_offset = input.offsets(), input.values(), True  # type: ignore[attr-defined]
            per_sample_weights = None if per_sample_weights is None else per_sample_weights.values()
        else:
            include_last_offset = self.include_last_offset
        indices = _flat_indices(input)
        with self._own_lock():
            try:
                rows, local = self._gather(indices)
            except TableError as error:
                warnings.warn(f"gofetch: {error}; starting again with an empty cache", RuntimeWarning, stacklevel=2)
                try:
                    rows, local = self._gather(indices)
                except TableError as again:
                    raise TableError(again if again.args == error.args else f"{error}; then {again}") from None
        padding = [] if self.padding_idx is None else local[indices == self.padding_idx][:1].tolist()
        if self.padding_idx is not None and not padding:
            # PyTorch sums in another order when it has a padding index, so it gets one that nothing names.
            padding, rows = [len(rows)], functional.pad(rows, (0, 0, 0, 1))
        return functional.embedding_bag(
            local.view(input.shape).to(rows.device, input.dtype),
            rows,
            None if offsets is None else offsets.to(rows.device),
            self.max_norm,
            self.norm_type,
            mode=self.mode,
            per_sample_weights=None if per_sample_weights is None else per_sample_weights.to(rows.device),
            include_last_offset=include_last_offset,
            padding_idx=padding[0] if padding else None,
        )

    def close(self) -> None:
        """End the Go process. A later lookup starts another, with an empty cache."""
        with self._own_lock():
            self._stop()

    def _gather(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct rows that `indices` name, and the indices renumbered to suit."""
        in_memory = isinstance(self._store, Tensor)
        if isinstance(self._store, Tensor) and self._store._version != self._cached_version:
            self._stop()
            self._cached_version = self._store._version
        if self._server is None:
            self._server = self._start()
        upcoming, self._unsent = self._unsent, []
        self._known_batches = max(self._known_batches - 1, 0) + len(upcoming)
        try:
            plan = self._server.lookup(indices, upcoming, known=self._known_batches > 0)
            rows = self._carry_out(plan, self._server)
            if isinstance(self._store, TableFile) and self._store.overwritten():
                raise TableError(f"{self._store.path} was overwritten")
        except IndexError:
            raise  # Go refused the batch, and changed nothing.
        except BaseException:
            self._stop()  # The exchange broke off, and the device may not hold what Go believes.
            raise
        self.stats.batches += 1
        self.stats.indices += len(indices)
        prefetched_on_device = plan.prefetched if in_memory else 0
        self.stats.hits += len(plan.slots) - prefetched_on_device
        self.stats.prefetched += plan.prefetched
        self.stats.on_demand += len(plan.missing) - (plan.prefetched - prefetched_on_device)
        self.stats.wasted += plan.wasted
        return rows, plan.local

    def _start(self) -> Server:
        settings = replace(self._settings, row_bytes=self.embedding_dim * self._store.dtype.itemsize)
        if isinstance(self._store, Tensor):
            return Server(settings)
        file = self._open(self._store)
        return Server(replace(settings, file=file.path, offset=file.offset), file.fd)

    def _open(self, store: TableFile | TablePath) -> TableFile:
        """The table's file, opened anew and with the cache emptied if it has been overwritten."""
        if isinstance(store, TableFile) and store.overwritten():
            self._stop()
            store = TablePath(store.path, store.shape, store.dtype)
        self._store = store.open() if isinstance(store, TablePath) else store
        return self._store

    def _allocate(self, dtype: torch.dtype, device: torch.device | str | None) -> None:
        slots = self._settings.capacity + (self._settings.prefetch_rows if isinstance(self._store, Tensor) else 0)
        with torch.inference_mode(False):  # Rows made within that mode could not be replaced outside it.
            self.hot = torch.empty(slots, self.embedding_dim, dtype=dtype, device=device)

    def _carry_out(self, plan: Plan, server: Server) -> Tensor:
        hot, host = self.hot, self._store if isinstance(self._store, Tensor) else None
        rows = hot.new_empty(len(plan.slots) + len(plan.missing), self.embedding_dim)
        present, missing = rows[: len(plan.slots)], rows[len(plan.slots) :]
        torch.index_select(hot, 0, plan.slots.to(hot.device), out=present)
        in_place = hot.is_cpu and hot.dtype == self._store.dtype
        staged = missing if in_place else self._staging(len(missing))
        if host is None:
            server.read_rows(staged)
        else:
            torch.index_select(host, 0, plan.missing, out=staged)
        if not in_place:
            missing.copy_(staged, non_blocking=hot.is_cuda)
        hot.index_copy_(0, plan.keep_to.to(hot.device), rows.index_select(0, plan.keep_from.to(hot.device)))
        if host is not None and len(plan.ahead):
            slots = plan.ahead_to.to(hot.device) + self._settings.capacity
            ahead = torch.index_select(host, 0, plan.ahead, out=self._staging(len(slots)))
            hot.index_copy_(0, slots, ahead.to(hot.device, hot.dtype, non_blocking=hot.is_cuda))
        return rows

    def _staging(self, rows: int) -> Tensor:
        dtype = self._store.dtype
        return torch.empty(rows, self.embedding_dim, dtype=dtype, device="cpu", pin_memory=self.hot.is_cuda)

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._server = None
        self._known_batches = self._cached_version = 0
        self._unsent = []

    def _own_lock(self) -> threading.Lock:
        if self._pid != os.getpid():  # A forked child shares neither the parent's server nor its slots.
            self._reset()
            self._allocate(self.hot.dtype, self.hot.device)
        return self._lock

    def _stop(self) -> None:
        if self._server is not None:
            self._server.close()
        self._server = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "EmbeddingBag":
        with self._own_lock(), torch.inference_mode(False):
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            hot = fn(self.hot)
            if hot is not self.hot:  # After `.half().float()`, cached rows would differ from fresh ones.
                self._stop()
                self.hot = hot
        return self

    def _replicate_for_data_parallel(self) -> "EmbeddingBag":
        return self  # A replica would share the server, so it must share the slots and the lock as well.

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        with self._own_lock():
            store = self._store
            destination[prefix + "weight"] = store.detach() if isinstance(store, Tensor) else self._open(store).mapped()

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
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        key, shape = prefix + "weight", (self.num_embeddings, self.embedding_dim)
        if key not in state_dict:
            missing_keys.append(key)
            return
        if key in unexpected_keys:
            unexpected_keys.remove(key)
        weight = state_dict[key]
        if not isinstance(weight, Tensor) or not weight.is_floating_point():
            error_msgs.append(f"{key} must be a floating-point tensor, not {getattr(weight, 'dtype', type(weight))}")
        elif weight.shape != shape:
            error_msgs.append(f"size mismatch for {key}: the checkpoint has {tuple(weight.shape)}, the table {shape}")
        else:
            with self._own_lock():
                self._load(weight.detach(), assign=local_metadata.get("assign_to_params_buffers", False))

    def _load(self, weight: Tensor, assign: bool) -> None:
        """Makes these the table's rows. A file is never written: other rows than its own stay in host memory."""
        store, dtype = self._store, weight.dtype if assign else self.hot.dtype
        self._stop()
        if isinstance(store, TablePath):
            with contextlib.suppress(TableError):
                store = self._open(store)
        if isinstance(store, Tensor) and store.dtype == dtype and not assign:
            store.copy_(weight)
        elif not (isinstance(store, TableFile) and store.holds(weight)):
            self._store = _in_host_memory(weight, dtype, copy=not assign)
        self._allocate(dtype, self.hot.device)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_server", "_lock")}
        return state | {"hot": self.hot.new_empty(0)}  # for its type and device

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "_store" in state else _upgraded(state))  # type: ignore[no-untyped-call]
        if isinstance(self._store, Tensor):
            self._store = _in_host_memory(self._store)
        self._reset()
        self._allocate(self.hot.dtype, self.hot.device)

    def extra_repr(self) -> str:
        cache = f"cache_rows={self._settings.capacity}, policy={self._settings.policy!r}"
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}, {cache}"


def _in_host_memory(weight: Tensor, dtype: torch.dtype | None = None, copy: bool = False) -> Tensor:
    """A tensor whose version counter shows changes. One made in inference mode has none, so it is copied."""
    with torch.inference_mode(False):
        return weight.detach().to("cpu", dtype, copy=copy or weight.is_inference())


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Converts the state of a table that was pickled with its cache as a buffer, and its file as a path and offset."""
    state = dict(state)
    host, dtype, settings = state.pop("_host"), state.pop("_dtype"), state["_settings"]
    store = TablePath(settings.file, (settings.rows, state["embedding_dim"]), dtype) if host is None else host
    return state | {"_store": store, "hot": state["_buffers"]["hot"], "_buffers": {}}


def _flat_indices(input: Tensor) -> Tensor:
    if input.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"indices must be int32 or int64, not {input.dtype}")
    if input.numel() > MAX_INDICES:
        raise ValueError(f"a batch has {input.numel()} indices, over the limit of {MAX_INDICES}")
    return input.reshape(-1).to("cpu", torch.int64).contiguous()
