"""Plans a pass over LitData's StreamingDataset, which lists each worker's chunks as the pass begins."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from .._lookahead.history import HORIZON, loader_draws, new_plan_id
from .._lookahead.plan_end import PlanEnd
from .._runtime import native


class Chunks:
    """Takes the place of a `Stream`."""

    def __init__(self, number: int, reader: object, dataset: Any) -> None:
        self._name, self._end, self._incarnation = f"{os.getpid()}:{number}", PlanEnd(reader), -1
        self._paths, chunks = _paths(dataset), dataset.cache._reader
        # Newer releases open a few chunks ahead, and each again at its turn.
        self._width = chunks._posix_keep + 1 if getattr(chunks, "_posix_fast", False) else 0

    def fetching(self, iterator: Iterator[Any]) -> None:
        loader_draws()
        if self._incarnation != native.incarnation():
            self._incarnation, first = native.incarnation(), max(getattr(iterator, "worker_next_chunk_index", 0) - 1, 0)
            plan = native.Plan(self._name, "stream", new_plan_id(), reader=os.getpid(), width=self._width)
            plan.send((0, 0, 0, path) for path in self._paths[first : first + HORIZON])
            self._end.follow(plan.id)

    def end(self) -> None:
        self._end.now()


def chunks(number: int, reader: object, iterator: Any) -> Chunks | None:
    """For the iterator of a StreamingDataset, which is the dataset itself."""
    kind = getattr(sys.modules.get("litdata.streaming.dataset"), "StreamingDataset", None)
    if kind is None or not isinstance(iterator, kind):
        return None
    try:
        return Chunks(number, reader, iterator)
    except (AttributeError, LookupError, TypeError) as error:
        version = getattr(sys.modules.get("litdata"), "__version__", "?")
        native.note(f"the datasets of LitData {version} are not as GoFetch knows them ({error}), so a scout was sent")
        return None


def _paths(dataset: Any) -> list[bytes]:
    """There are none for chunks that come over the network."""
    url, listed = dataset.input_dir.url, dataset.cache._reader._config._chunks
    folder = (url or dataset.input_dir.path).removeprefix("local:")
    if "://" in folder:
        return []
    return [native.normalize(os.fsencode(os.path.join(folder, listed[i]["filename"]))) for i in dataset.worker_chunks]
