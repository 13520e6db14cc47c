"""Reads from a DataLoader what the loop's metrics need."""

import sys
from typing import Any

from ..._metrics import costs, loop
from ..._runtime.patching import ignoring

_ITEM_LIMIT = 256


def epoch_begins(loader: Any) -> None:
    loop.epoch_begins(loader.num_workers)
    data = sys.modules["torch.utils.data"]
    if data.get_worker_info() is None:
        length = 0
        if not isinstance(loader.dataset, data.IterableDataset):  # whose length may be costly
            with ignoring(Exception):
                length = len(loader.dataset)
        costs.epoch_begins(type(loader.dataset), length)


def loop_asks(iterator: Any) -> None:
    loop.loop_asks(getattr(iterator, "_num_workers", 0))


def loop_receives(iterator: Any, batch: Any) -> None:
    workers = loop.Workers(
        number=getattr(iterator, "_num_workers", 0),
        prefetch_factor=int(getattr(iterator, "_prefetch_factor", 0) or 0),
        persistent=bool(getattr(iterator, "_persistent_workers", False)),
        pin_thread=getattr(getattr(iterator, "_pin_memory_thread", None), "native_id", None) or 0,
    )
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        loop.count_bytes_for_device(_host_bytes(batch), pinned=getattr(iterator, "_pin_memory", False))
    loop.loop_receives(workers)


def _host_bytes(batch: Any) -> int:
    tensor, items, size = sys.modules["torch"].Tensor, [batch], 0
    for item in items:
        kind = type(item)
        if kind is tensor:
            if item.is_cpu and not item.is_nested:
                size += item.numel() * item.element_size()
        elif len(items) < _ITEM_LIMIT and kind in (list, tuple, dict):
            items.extend(item.values() if kind is dict else item[:_ITEM_LIMIT])
    return size
