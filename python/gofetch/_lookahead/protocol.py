"""What an integration tells of a loader that draws indices from a sampler."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from .forecast import Forecast

FilesOf = Callable[[Any], Sequence[str | bytes | os.PathLike[str]]]
"""Gives the files of the sample at an index, and runs none of the job's code."""


class RandomSource(NamedTuple):
    """A random generator."""

    save: Callable[[], Any]
    restore: Callable[[Any], object]
    draw: Callable[[], object] | None = None
    """Moves it on by the least that it can be."""


def plain_state(state: Any) -> Any:
    """A saved state in a form that pickles alike wherever it is equal."""
    return state.tolist() if hasattr(state, "tolist") else state


def fingerprint(sources: Iterable[RandomSource]) -> int:
    """A number other than 0 that is equal for equal states, in the job and in its scouts."""
    return hash(pickle.dumps([plain_state(source.save()) for source in sources])) | 1


class Replay(NamedTuple):
    """A loader's future, as far as it can be read from its objects inside the job."""

    batches: Iterator[Any]
    """A copy of the rest of this pass."""
    files: FilesOf
    next_epoch: Callable[[], Iterable[Any]] = tuple
    """The batches of the next pass, or none if they cannot be known yet."""


class LoaderAdapter(Protocol):
    """One live pass of a loader, which has just drawn a batch of indices.

    The first four members are used in the job, where they must change nothing. The rest are used in a scout, which may
    run any of the job's code.
    """

    @property
    def forks(self) -> bool:
        """Whether the loader forks workers of its own."""

    @property
    def indices(self) -> Callable[[Any], Iterable[Any]]:
        """Gives the samples of a sampler's batch. The job keeps it, so it must not hold the loader's iterator."""

    @property
    def forecast(self) -> Forecast | None:
        """Where its workers look for their coming batches, if they follow their draws."""

    def replay(self, exact: bool) -> Replay | None:
        """With `exact`, only a replay that is sure to give all that a scout would find."""

    def enter_scout(self) -> None:
        """Called first: fits the libraries to a process that has lost their threads."""

    def become_worker(self) -> None:
        """Called before the first sample: sets the dataset up as a worker would."""

    def batches(self) -> Iterator[Any]:
        """The live iterator over the rest of this pass."""

    def next_epoch(self) -> Iterable[Any]:
        """Called once that is exhausted: the next pass, if the job changes nothing but the epoch's number."""

    def size(self) -> int:
        """The number of samples in the dataset. May raise TypeError."""

    def load(self, index: Any) -> Any:
        """Makes one sample, opening all that a worker would."""

    def cached(self) -> Callable[[Any], bool]:
        """A test for the indices whose files the job will not read, since their samples are stored."""

    def random_sources(self) -> list[RandomSource]:
        """The generators that sampler, dataset and loop may all draw from."""


class WorkerAdapter(Protocol):
    """What makes a loader's batches in this process. Only `random_sources` is used in the job."""

    def random_sources(self) -> list[RandomSource]:
        """The process's generators, and the dataset's own."""

    def enter_scout(self) -> None:
        """As a LoaderAdapter's."""

    def units(self, batch: Any) -> Iterable[Any]:
        """What `load` is called with to make a batch."""

    def load(self, unit: Any) -> Any:
        """Makes a sample, or as few as the dataset makes at once."""

    def collate(self, loaded: list[Any]) -> None:
        """Runs what of the job's code comes after the loads of a batch."""
