"""The tests' loop for an accelerator that is never faster than GoFetch, so that counts do not depend on the machine.

Scripts import all that is here, the modules too.
"""

import contextlib  # noqa: F401
import json  # noqa: F401
import os
import subprocess  # noqa: F401
import time  # noqa: F401
from pathlib import Path  # noqa: F401

import loop
from loop import ROOT, Blobs, absorb, np, random, torch  # noqa: F401
from settling import await_loading, scouts, settle, status  # noqa: F401
from torch.utils import data  # noqa: F401
from torch.utils.data import DataLoader, Dataset, IterableDataset  # noqa: F401


class Indexed(Dataset):
    def __init__(self, get, size=192):
        self.get, self.size = get, size

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        return self.get(i)


def blobs(folder="blobs"):
    return Blobs(os.path.join(ROOT, folder))


def train(loader, every=4, loading=0, **options):
    """`loop.train`, settling after the first few batches and then after every so many.

    With `loading`, the last of those first batches also waits for the engine to bring so many bytes.
    """

    def each(_, step):
        if loading and step == 3:
            await_loading(loading)
        if step < 4 or step % every == 0:
            settle()

    loop.train(loader, pause=0, each=each, **options)
