"""Hooks on TensorFlow's iterators. Each call for a batch is a chance to send more of a plan."""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._runtime import native
from ..._runtime.patching import Beside, from_signal_handler, hooked, unseen
from . import model
from .follower import Follower

_PACKAGE = "tensorflow.python."
_STALLS_IN_A_CALL = 1 << 14
"""Until so many opens have waited, no scout is sent to look for a loop's list of files: there is no such loop."""
_ITERATORS = {
    "data.ops.iterator_ops": ("OwnedIterator", "_next_internal"),
    "data.ops.multi_device_iterator_ops": ("OwnedMultiDeviceIterator", "get_next"),
}


class _Pass:
    """One iterator. Its plans begin when it is first used, since Keras makes one in each epoch that never is."""

    def __init__(self, dataset: Any, endless: bool = False) -> None:
        named = [each for each in model.readers(dataset) if each.width]
        self._models = [model.repeated(-1, each) if endless else each for each in named]
        self._dataset_is_new = _names.get(dataset) is None
        self._name = _names.get(dataset) or _names.put(dataset, f"{os.getpid()}:tf.data {next(_numbers)}")
        # A dataset that opens no file may share a shuffle with one that does.
        self._shuffles = [each.shuffles for each in self._models or [model.whole(dataset)]]
        self._numbers: list[dict[model.Passes, int]] = [{} for _ in self._shuffles]
        self.followers: list[Follower] | None = None
        self._count_passes(lazy=False)

    def _count_passes(self, lazy: bool) -> None:
        for numbers, shuffles in zip(self._numbers, self._shuffles, strict=True):
            for passes in (passes for passes, is_lazy in shuffles if is_lazy == lazy):
                numbers.setdefault(passes, passes.count)
                passes.count += 1

    def begin(self, iterator: object, far: bool) -> None:
        self._count_passes(lazy=True)
        if self._models:
            native.record_opens()
        self.followers = [
            Follower(f"{self._name}.{i}", branch, self._numbers[i], iterator) for i, branch in enumerate(self._models)
        ]
        if self._dataset_is_new or not native.resting():
            for follower in self.followers:
                follower.advance(far, unexpected=0)


class _Job:
    """The passes under way. Opens are made by TensorFlow's threads, and any of the passes may have made them."""

    def __init__(self) -> None:
        self.failed = False
        self._passes: Beside[_Pass] = Beside()
        self._reading: weakref.WeakSet[_Pass] = weakref.WeakSet()
        self._latest: weakref.ref[_Pass] | None = None
        self._seen = 0  # the count of opens that have been looked at

    def created(self, iterator: object, dataset: Any) -> None:
        if _is_eager():
            self._passes.put(iterator, _Pass(dataset))
        else:
            self.gone_through(dataset)

    def gone_through(self, dataset: Any) -> None:
        """For a pass that TensorFlow makes with no iterator of the job's. A `tf.function` makes one at each call."""
        if not hasattr(dataset._variant_tensor, "_numpy"):  # a step that is part of the function's graph
            for each in dataset._inputs():
                self.gone_through(each)
        elif _is_eager() or self._passes.get(dataset) is None:
            self._passes.put(dataset, _Pass(dataset, endless=not _is_eager()))
            self.used(dataset, far=True)

    def used(self, iterator: object, far: bool = False) -> None:
        if (current := self._passes.get(iterator)) is None:
            return
        if current.followers is None:
            self.catch_up()
            self._seen = native.opened_count()
            current.begin(iterator, far or not _is_eager())
        if current.followers:
            self._reading.add(current)
            native.call_after_stalls(_STALLS_IN_A_CALL)
        self._latest = weakref.ref(current)
        self.catch_up()

    def catch_up(self, far: bool = False) -> None:
        if not self._reading or (count := native.opened_count()) == self._seen:
            return
        latest = self._latest and self._latest()
        in_use = (latest and latest.followers) or []
        followers = in_use + [
            follower for each in self._reading if each is not latest for follower in each.followers or ()
        ]
        seen, self._seen = self._seen, count
        if native.resting():
            for follower in followers:
                follower.lose()
            return
        keys = native.opened_keys(seen, count)
        unexpected = sum(not any(follower.expected(key) for follower in followers) for key in keys)
        for follower in followers:
            follower.advance(far, unexpected if follower in in_use else None)


_numbers = itertools.count()
_names: Beside[str] = Beside()
_job = _Job()
_lock = threading.Lock()


def _is_eager() -> bool:
    return bool(sys.modules[_PACKAGE + "eager.context"].executing_eagerly())


def _safely(step: Callable[..., object], *arguments: Any) -> None:
    """A call that comes during another, from a thread or a signal's handler, is left out."""
    if _job.failed or _lock.locked():
        return
    with _lock:
        try:
            step(*arguments)
        except Exception as error:
            if from_signal_handler(error):
                raise
            _stand_aside(error)


def _stand_aside(error: Exception) -> None:
    _job.failed = True
    version = getattr(sys.modules["tensorflow"], "__version__", "")
    native.note(f"tf.data in TensorFlow {version} is not as GoFetch knows it, so its files were not planned")
    native.log(f"the hooks for tf.data stood aside: {error!r}")


def _before(original: Any, step: Callable[..., object]) -> Any:
    def hook(owner: Any, *arguments: Any, **keywords: Any) -> Any:
        _safely(step, owner)
        return original(owner, *arguments, **keywords)

    return unseen(hook, original)


def _after(original: Any, step: Callable[..., object]) -> Any:
    """`step` is given the result and then the arguments."""

    def hook(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        _safely(lambda: step(result, *arguments, **keywords))
        return result

    return unseen(hook, original)


def _created(_: None, iterator: object, dataset: Any = None, *others: Any, **keywords: Any) -> None:
    if dataset is not None:
        _job.created(iterator, dataset)


def _replicated(copies: dict[str, Any], dataset: Any, devices: object) -> None:
    for copy in copies.values():
        if copy is not dataset:
            model.originals.put(copy, dataset)


def _sharded(_: None, sharded: Any, input_dataset: Any, num_workers: Any, index: Any, num_replicas: Any = None) -> None:
    policy = model.unwrapped(input_dataset)._options_attr.experimental_distribute.auto_shard_policy
    if policy.name in ("AUTO", "FILE"):
        model.workers.put(sharded, (int(num_workers), int(index)))


def patch(tensorflow: ModuleType) -> None:
    if not native.plans_wanted():
        return
    hooks: list[tuple[Any, str, Any]] = []
    try:
        function = sys.modules[_PACKAGE + "eager.polymorphic_function.polymorphic_function"].Function
        if hooked(function.__call__):
            return
        # A function may have captured an iterator, and then nothing else is called between its batches.
        hooks.append((function, "__call__", _before(function.__call__, lambda _: _job.catch_up(far=True))))
        for module, (name, get_next) in _ITERATORS.items():
            kind = getattr(sys.modules[_PACKAGE + module], name)
            hooks.append((kind, "__init__", _after(kind.__init__, _created)))
            hooks += [
                (kind, each, _before(getattr(kind, each), _job.used)) for each in (get_next, "get_next_as_optional")
            ]
            # This is asked for whenever an iterator is passed to a function.
            hooks.append((kind, "_type_spec", property(_before(kind._type_spec.fget, _job.used))))
        dataset = sys.modules[_PACKAGE + "data.ops.dataset_ops"].DatasetV2
        hooks.append((dataset, "reduce", _before(dataset.reduce, _job.gone_through)))
        distribute = sys.modules[_PACKAGE + "data.experimental.ops.distribute"]
        hooks.append((distribute, "replicate", _after(distribute.replicate, _replicated)))
        hooks.append(
            (distribute._AutoShardDataset, "__init__", _after(distribute._AutoShardDataset.__init__, _sharded))
        )
    except (KeyError, AttributeError) as error:
        _stand_aside(error)
        return
    for owner, name, hook in hooks:
        setattr(owner, name, hook)
