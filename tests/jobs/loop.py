"""The training loop of the tests' jobs. It knows nothing of GoFetch."""

import hashlib
import itertools
import multiprocessing
import os
import random
import sys
import time

import numpy as np
import torch

ROOT = sys.argv[1] if len(sys.argv) > 1 else ""
"""Where the job's data is."""

# Python 3.14's default needs a main guard, which only the scripts that choose a start method have.
if multiprocessing.get_start_method(allow_none=True) is None:
    multiprocessing.set_start_method("fork")
if not os.environ.get("TEST_THREAD_POOLS"):
    torch.set_num_threads(1)
for seed in (random.seed, np.random.seed, torch.manual_seed):
    seed(0)

_digest = hashlib.sha256()


class Blobs(torch.utils.data.Dataset):
    """Each file in a folder is a sample, with a random number as augmentation would draw."""

    def __init__(self, root=ROOT):
        self.files = [os.path.join(root, name) for name in sorted(os.listdir(root))]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, i):
        with open(self.files[i], "rb") as file:
            return hashlib.sha256(file.read()).hexdigest(), torch.rand(1)


def absorb(value):
    """Adds a batch, however nested, to the digest."""
    if isinstance(value, dict):
        absorb(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            absorb(item)
    elif isinstance(value, torch.Tensor | np.ndarray):
        _digest.update(np.ascontiguousarray(value).tobytes())
    else:
        _digest.update(repr(value).encode())


def train(loader, epochs=1, steps=None, pause=0.02, each=None):
    """Runs the loop, and prints a digest of every batch so far and of all three random streams."""
    for epoch in range(epochs):
        if hasattr(getattr(loader, "sampler", None), "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for step, batch in enumerate(itertools.islice(loader, steps)):
            absorb([batch, random.random(), np.random.rand(), torch.rand(1)])
            if each:
                each(epoch, step)
            time.sleep(pause)
    print(_digest.hexdigest(), flush=True)
