"""The cached rows on the device, and the Go process that knows which is where."""

import contextlib
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

from ._batch import EQUAL_BAGS, Batch
from ._file import OpenFiles, TableFile
from ._server import AFTER, BEFORE, SPILLED, Run, Server, Settings, TableError
from ._table import Rows


class DeviceRows:
    """Starts empty, and serves the tables as they were then. Lookups take turns, and any error but a Refusal ends it.

    The rows are not a buffer: only this process's server knows them, and PyTorch copies buffers between ranks,
    replicas and averaged models.
    """

    def __init__(self, tables: Sequence[Rows], settings: Settings) -> None:
        files = OpenFiles()
        self._tables, self._stores = tables, [table.open(files) for table in tables]
        self._files = {table.file for table in tables if table.file is not None}
        self._changes = self._count_changes()
        self._device = tables[0].like.device
        if stray := next((table for table in tables if table.like.device != self._device), None):
            places = f"{tables[0].name!r} is on {self._device} and {stray.name!r} on {stray.like.device}"
            raise ValueError(f"tables that share a cache must be on one device, but {places}")

        kinds = [(table.cached_dtype, table.store.shape[1]) for table in tables]
        self._kinds = list(dict.fromkeys(kinds))
        self._classes = [self._kinds.index(kind) for kind in kinds]
        row_bytes = [dtype.itemsize * width for dtype, width in self._kinds]
        # A row more for each table lets each class begin at a multiple of its rows' size.
        whole = sum((table.store.shape[0] + 1) * row_bytes[c] for table, c in zip(tables, self._classes, strict=True))
        self._bytes = min(settings.cache_bytes, whole) or (settings.capacity + settings.prefetch_rows) * row_bytes[0]
        described = {"bytes": self._bytes, "row_bytes": row_bytes, "tables": self._describe()}
        self.server = Server(vars(settings) | described, {file.fd for file in self._files})
        self._views: list[Tensor] = []
        self._spilled: dict[int, list[Tensor]] = {}  # by class, the slots to keep them in and the rows
        self._stream: torch.cuda.Stream | None = None

    def _describe(self) -> list[dict[str, object]]:
        """Table in internal/embedding/table/settings.go."""
        described: list[dict[str, object]] = []
        sources: dict[object, int] = {}
        for number, (store, class_) in enumerate(zip(self._stores, self._classes, strict=True)):
            described.append({"rows": store.shape[0], "class": class_, "source": number})
            if isinstance(store, TableFile):
                described[-1] |= {
                    "source": sources.setdefault((class_, store.dtype), number),
                    "path": store.path,
                    "fd": store.file.fd,
                    "offset": store.offset,
                    "stored_bytes": store.shape[1] * store.dtype.itemsize,
                }
        return described

    def _count_changes(self) -> list[int]:
        return [0 if table.watched is None else table.watched._version for table in self._tables]

    def outdated(self) -> bool:
        """Whether a table has been changed in place."""
        return self._count_changes() != self._changes

    def _allocate(self) -> None:
        """This waits for the first lookup, by when the rows that these replace have mostly been freed."""
        with torch.inference_mode(False):  # Rows made within that mode could not be replaced outside it.
            if self._device.type == "cpu":
                # Lookups land all over it, and with small pages much of their time goes to translating addresses.
                pages = mmap.mmap(-1, self._bytes, flags=mmap.MAP_PRIVATE)
                with contextlib.suppress(OSError):
                    pages.madvise(mmap.MADV_HUGEPAGE)
                memory = torch.frombuffer(pages, dtype=torch.uint8)
            else:
                memory = torch.empty(self._bytes, dtype=torch.uint8, device=self._device)
            for dtype, width in self._kinds:
                whole_rows = self._bytes - self._bytes % (dtype.itemsize * width)
                self._views.append(memory[:whole_rows].view(dtype).view(-1, width))

    def view(self, table: int) -> Tensor:
        if not self._views:
            self._allocate()
        return self._views[self._classes[table]]

    def exchange(self, batch: Batch, upcoming: list[tuple[int, Tensor]], known: bool) -> None:
        """Has the batch planned, and brings its missing rows to the device."""
        segments, values, length = batch.segments[:], batch.values[:], batch.length
        for table, indices in upcoming:
            segments += (table, length, len(indices), 0, EQUAL_BAGS, 0, 0, 0)
            values.append(indices)
            length += len(indices)
        self.server.lookup(segments, len(upcoming), values, length, known)
        for file in self._files:
            if file.overwritten():
                raise TableError(f"{file.path} was overwritten")
        if not self._views:
            self._allocate()
        if self._device.type == "cuda":
            earlier, self._stream = self._stream, torch.cuda.current_stream(self._device)
            if earlier is not None and earlier != self._stream:
                self._stream.wait_stream(earlier)
        spilled: dict[int, list[tuple[Tensor, Tensor]]] = {}
        for run in self.server.runs:
            if run.phase == BEFORE:
                self._views[self._classes[run.source]].index_copy_(0, *self._load(run))
            elif run.phase == SPILLED:
                spilled.setdefault(self._classes[run.source], []).append(self._load(run))
        self._spilled = {c: [torch.cat(part) for part in zip(*loads, strict=True)] for c, loads in spilled.items()}

    def pool(self, batch: Batch) -> list[Tensor]:
        """Each group's output, for the batch of the last exchange."""
        numbers, slot, offset = self.server.int32, self.server.first_slot, self.server.first_offset
        outputs = []
        for group in batch.groups:
            class_ = self._classes[group.table]
            rows, slots = self._views[class_], numbers[slot : slot + group.indices]
            if class_ in self._spilled or group.needs_own_rows(rows):
                rows, slots = self._own_rows(class_, slots)
            output = group.pool(rows, slots, numbers[offset : offset + group.bags])
            dtype = self._tables[group.table].like.dtype
            outputs.append(output if output.dtype == dtype else output.to(dtype))
            slot, offset = slot + group.indices, offset + group.bags
        return outputs

    def _own_rows(self, class_: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """A table of just the rows in these slots, spilled ones included, and the slots' places in it."""
        distinct, places = torch.unique(slots.to(self._device), return_inverse=True)
        rows = self._views[class_][distinct[distinct >= 0]]
        if class_ in self._spilled:
            rows = torch.cat([self._spilled[class_][1][-1 - distinct[distinct < 0]], rows])
        return rows, places.int()

    def finish(self) -> None:
        """Copies the rows that had to wait until the batch was pooled."""
        for class_, (slots, rows) in self._spilled.items():
            self._views[class_].index_copy_(0, slots[slots >= 0], rows[slots >= 0])
        self._spilled = {}
        for run in self.server.runs:
            if run.phase == AFTER:
                self._views[self._classes[run.source]].index_copy_(0, *self._load(run))
        self.server.finish()

    def _load(self, run: Run) -> tuple[Tensor, Tensor]:
        """A run's slots and rows, on the device."""
        store, first = self._stores[run.source], run.rows_at // 8
        shape, pinned = (run.length, store.shape[1]), False
        if isinstance(store, Tensor):
            pinned = self._device.type == "cuda"
            rows = torch.empty(shape, dtype=store.dtype, device="cpu", pin_memory=pinned)
            torch.index_select(store, 0, self.server.int64[first : first + run.length], out=rows)
        else:
            size = run.length * store.shape[1] * store.dtype.itemsize
            rows = self.server.bytes[run.bytes_at : run.bytes_at + size].view(store.dtype).view(shape)
        slots = self.server.int64[first + run.length : first + 2 * run.length].to(self._device)
        return slots, rows.to(self._device, self._tables[run.source].cached_dtype, non_blocking=pinned)
