"""Attaches all that the run's settings ask for to torch.utils.data."""

import os
from types import ModuleType

from ..._sample_cache import prepared
from . import dataloader


def patch(module: ModuleType) -> None:
    dataloader.patch()
    if terms := os.environ.get("GOFETCH_JOB_PREPARED"):
        from . import fetcher

        prepared.enable(terms)
        fetcher.patch()
    if os.environ.get("GOFETCH_JOB_DEVICE"):
        from . import device

        device.patch(module.DataLoader)
