"""What a dataset of GoFetch's needs of a DataLoader, if the program has imported one."""

import sys


def register_iterable(kind: type) -> None:
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(kind)


def place() -> tuple[int, int]:
    """This worker's number, and how many there are. Outside a worker, the only one of one."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return (worker.id, worker.num_workers) if worker else (0, 1)
