"""A model of a dataset, made of Python generators, that names the files which a pass over it opens."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..._runtime.patching import Beside, ignoring
from . import functions
from .functions import Element, Expression, Function
from .shuffle import seeds_of_pass, shuffled

_CORES = os.cpu_count() or 1
_MAPS = {"_MapDataset", "_ParallelMapDataset"}
_BATCHES = {"_BatchDataset", "_ParallelBatchDataset", "_PaddedBatchDataset"}
_TRANSPARENT = {"_PrefetchDataset", "_OptionsDataset", "_AssertCardinalityDataset"}
_NAMELESS = 1 << 14
"""A run ends after this many elements in a row that opened no file that the model can name."""


class Passes:
    """What a dataset remembers from one iterator to the next: for a shuffle its passes, for a cache that it is full."""

    def __init__(self) -> None:
        self.count = 0


class Run:
    """One pass through a model. `numbers` has each shuffle's first pass; with none, the files are only listed."""

    def __init__(self, numbers: dict[Passes, int] | None) -> None:
        self.listing, self.numbers = numbers is None, dict(numbers or {})
        self.names: list[bytes] = []
        self.named = 0
        self.unordered = False
        self.overshoot: Iterator[Element] = iter(())
        """What TensorFlow's threads read ahead when a `take` has had enough."""
        self.filled: set[Passes] = set()
        self.changes: list[tuple[int, Passes, int]] = []
        """Once the job has opened so many files, a dataset's count is so much."""

    def begin(self, passes: Passes, at: int) -> int:
        """Returns the number of a shuffle's next pass."""
        self.numbers[passes] += 1
        self.changes.append((at, passes, self.numbers[passes]))
        return self.numbers[passes] - 1

    def open(self, value: Any, ordered: bool) -> None:
        for name in functions.names_in(value):
            self.names.append(name)
            self.named += 1
            self.unordered = self.unordered or not ordered


@dataclasses.dataclass(frozen=True)
class Model:
    elements: Callable[[Run], Iterator[Element]]
    rows: int = 0
    """The length of the longest list that it starts from."""
    width: int = 0
    """How many files it may open at once, and so out of order."""
    counted: bool = True
    """Whether it has as many elements as the dataset. A file of records stands as one."""
    ordered: bool = True
    shuffles: tuple[tuple[Passes, bool], ...] = ()
    """Each that reshuffles, and whether it starts its pass only when an element is first asked for."""

    def names(self, run: Run) -> Iterator[bytes]:
        def steps() -> Iterator[Element]:
            yield from self.elements(run)
            yield from run.overshoot
            yield ()

        nameless = 0
        for _ in steps():
            nameless = 0 if run.names else nameless + 1
            if nameless > _NAMELESS + 2 * run.named:  # a buffer may hold as many as have been named
                return
            yield from run.names
            run.names.clear()


_models: Beside[Model] = Beside()
_functions: Beside[Function] = Beside()
_passes: Beside[Passes] = Beside()
originals: Beside[Any] = Beside()
"""For a copy that a distribution strategy has made, the dataset that it was made from."""
workers: Beside[tuple[int, int]] = Beside()
"""For a dataset that a strategy shards by file if it can, the number of workers and this one's index."""


def readers(dataset: Any, worker: tuple[int, int] | None = None) -> list[Model]:
    """A model for each branch of a dataset that opens files, since each goes at its own pace."""
    dataset = unwrapped(dataset)
    inputs = dataset._inputs()
    if _function(dataset).reads:
        if worker and type(dataset).__name__ not in _MAPS:
            return [_mapped(dataset, _files_of_worker(inputs[0], *worker))]
        return [whole(dataset)]
    branches = [branch for each in inputs for branch in readers(each, workers.get(dataset) or worker)]
    return [_step(dataset, branch) if len(inputs) == 1 else _opaque(dataset, branch) for branch in branches]


def _files_of_worker(dataset: Any, count: int, index: int) -> Model:
    """TensorFlow takes out every shuffle before it shards the files, and puts the first one back afterwards."""
    steps = list[Any]()
    while len((dataset := unwrapped(dataset))._inputs()) == 1:
        steps.insert(0, dataset)
        dataset = dataset._inputs()[0]
    shuffles = [step for step in steps if type(step).__name__ == "_ShuffleDataset"]
    model = whole(dataset)
    for step in steps:
        model = model if type(step).__name__ == "_ShuffleDataset" else _step(step, model)
    model = _sliced(model, index, None, count)
    return _shuffled(shuffles[0], model) if shuffles else model


def whole(dataset: Any) -> Model:
    dataset = unwrapped(dataset)
    if (model := _models.get(dataset)) is None:
        inputs = [whole(each) for each in dataset._inputs()]
        model = _step(dataset, *inputs) if len(inputs) == 1 else _join(dataset, inputs) if inputs else _source(dataset)
        _models.put(dataset, model)
    return model


def unwrapped(dataset: Any) -> Any:
    """The readers' classes, and those of TensorFlow 1, only stand for another dataset."""
    inner = originals.get(dataset)
    if inner is None:
        inner = vars(dataset).get("_impl")
    if inner is None and _is_a(dataset, "DatasetV1Adapter"):
        inner = dataset._dataset
    return dataset if inner is None else unwrapped(inner)


def _is_a(dataset: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(dataset).__mro__)


def _function(dataset: Any) -> Function:
    if "_map_func" not in vars(dataset):
        return Function([], [])
    return _functions.get(dataset) or _functions.put(dataset, functions.summarize(dataset._map_func.function))


def _number(tensor: Any) -> int:
    return int(tensor._numpy())


def _unknowns(dataset: Any) -> Element:
    return (None,) * len(dataset._flat_types)


def _source(dataset: Any) -> Model:
    match type(dataset).__name__:
        case "_TensorSliceDataset":
            rows, columns = dataset._tensors[0].shape[0], [functions.constant(each) for each in dataset._tensors]
            return Model(
                lambda _: zip(*(each(()) if each else itertools.repeat(None, rows) for each in columns), strict=True),
                rows,
            )
        case "_TensorDataset":
            columns = [functions.constant(each) for each in dataset._tensors]
            return Model(lambda _: iter([tuple(each(()) if each else None for each in columns)]), 1)
        case "_RangeDataset" if step := _number(dataset._step):
            numbers = range(_number(dataset._start), _number(dataset._stop), step)
            return Model(lambda _: zip(numbers), len(numbers[: 1 << 40]))
    unknowns = _unknowns(dataset)
    return Model(lambda _: itertools.repeat(unknowns), counted=False)


def _join(dataset: Any, inputs: list[Model]) -> Model:
    kind = type(dataset).__name__
    if kind == "_DirectedInterleaveDataset":
        inputs = inputs[1:]  # the first chooses among the others

    def elements(run: Run) -> Iterator[Element]:
        if kind == "_ZipDataset":
            return (sum(parts, ()) for parts in zip(*(each.elements(run) for each in inputs), strict=False))
        return itertools.chain.from_iterable(each.elements(run) for each in inputs)

    in_turn = kind == "_ConcatenateDataset"
    return Model(
        elements,
        rows=max(each.rows for each in inputs),
        width=sum(each.width for each in inputs),
        counted=all(each.counted for each in inputs) or (kind == "_ZipDataset" and inputs[0].counted),
        ordered=all(each.ordered for each in inputs) and (in_turn or kind == "_ZipDataset"),
        shuffles=tuple(
            (passes, lazy or (in_turn and i > 0)) for i, each in enumerate(inputs) for passes, lazy in each.shuffles
        ),
    )


def _step(dataset: Any, model: Model) -> Model:
    """The model of a dataset, given that of its one input."""
    kind = type(dataset).__name__
    if "_map_func" in vars(dataset):
        return _mapped(dataset, model)
    if kind in _TRANSPARENT:
        return model
    match kind:
        case "_ShuffleDataset":
            return _shuffled(dataset, model)
        case "_RepeatDataset":
            return repeated(
                _number(dataset._count), model, fused=type(dataset._inputs()[0]).__name__ == "_ShuffleDataset"
            )
        case "CacheDataset":
            return _cached(dataset, model)
        case "_TakeDataset" if model.counted:
            return model if (count := _number(dataset._count)) < 0 else _taken(model, count)
        case "_SkipDataset" if model.counted:
            count = _number(dataset._count)
            return _sliced(model, max(count, 0), 0 if count < 0 else None, 1)
        case "_ShardDataset" if model.counted:
            return _sliced(model, _number(dataset._index), None, _number(dataset._num_shards))
    if kind in _BATCHES and model.counted:
        return _batched(model, _number(dataset._batch_size), bool(dataset._drop_remainder._numpy()))
    return _opaque(dataset, model)


def _opaque(dataset: Any, model: Model) -> Model:
    """Any other step. One that keeps its elements' form, as a filter does, is taken to pass on all of them."""
    if _is_a(dataset, "UnaryUnchangedStructureDataset"):
        return dataclasses.replace(model, counted=False)
    unknowns = _unknowns(dataset)
    return dataclasses.replace(model, elements=lambda run: (unknowns for _ in model.elements(run)), counted=False)


def _sliced(model: Model, start: int, stop: int | None, step: int) -> Model:
    return dataclasses.replace(model, elements=lambda run: itertools.islice(model.elements(run), start, stop, step))


def _taken(model: Model, count: int) -> Model:
    def elements(run: Run) -> Iterator[Element]:
        source = model.elements(run)
        yield from itertools.islice(source, count)
        if model.width:
            run.overshoot = itertools.islice(source, 2)

    return dataclasses.replace(model, elements=elements)


def _batched(model: Model, size: int, whole_only: bool) -> Model:
    def elements(run: Run) -> Iterator[Element]:
        source = model.elements(run)
        while (batch := list(itertools.islice(source, size))) and (len(batch) == size or not whole_only):
            yield tuple(map(list, zip(*batch, strict=True)))

    return dataclasses.replace(model, elements=elements)


def repeated(count: int, model: Model, fused: bool = False) -> Model:
    """After its last pass a repeat begins one more, unless TensorFlow has fused it with the shuffle before it."""

    def elements(run: Run) -> Iterator[Element]:
        for _ in itertools.count() if count < 0 else range(count):
            empty = True
            for element in model.elements(run):
                empty = False
                yield element
            if empty or run.listing:
                return
        if count > 1 and not fused:
            for passes in (passes for passes, lazy in model.shuffles if not lazy):
                run.begin(passes, at=run.named)

    return dataclasses.replace(model, elements=elements)


def _shuffled(dataset: Any, model: Model) -> Model:
    size, seeds = _number(dataset._buffer_size), (_number(dataset._seed), _number(dataset._seed2))
    reshuffles = dataset._reshuffle_each_iteration is not False
    passes = _passes.get(dataset) or _passes.put(dataset, Passes())

    def elements(run: Run) -> Iterator[Element]:
        own_seeds = seeds
        if not run.listing and reshuffles:
            own_seeds = seeds_of_pass(seeds, run.begin(passes, at=run.named + 1))
        source = model.elements(run)
        yield from shuffled(source, size, own_seeds) if model.counted and not run.listing else source

    return dataclasses.replace(
        model,
        elements=elements,
        ordered=model.ordered and (size == 1 or (seeds != (0, 0) and model.counted)),
        shuffles=(*((each, True) for each, _ in model.shuffles), *[(passes, False)] * reshuffles),
    )


def _cached(dataset: Any, model: Model) -> Model:
    """What comes before a cache is gone through only until that is full."""
    if not model.width:
        return dataclasses.replace(model, ordered=model.ordered and not model.shuffles)
    passes, stored = _passes.get(dataset) or _passes.put(dataset, Passes()), dataset._filename._numpy()

    def elements(run: Run) -> Iterator[Element]:
        full = os.path.exists(stored + b".index") if stored else passes.count
        if not full and passes not in run.filled:
            yield from model.elements(run)
            run.filled.add(passes)
            run.changes.append((run.named, passes, 1))

    return dataclasses.replace(model, elements=elements)


def _mapped(dataset: Any, model: Model) -> Model:
    outputs, reads = _function(dataset)
    one_for_one, unknowns = type(dataset).__name__ in _MAPS, _unknowns(dataset)
    known_reads = [read for read in reads if read]

    def elements(run: Run) -> Iterator[Element]:
        for element in model.elements(run):
            for read in known_reads:
                run.open(_evaluate(read, element), model.ordered)
            yield tuple([output and _evaluate(output, element) for output in outputs]) if one_for_one else unknowns

    return dataclasses.replace(
        model,
        elements=elements,
        counted=model.counted and one_for_one,
        width=model.width + len(known_reads) * _at_once(dataset),
    )


def _evaluate(expression: Expression, element: Element) -> Any:
    with ignoring(LookupError, TypeError, re.error):  # such as where a part of the element is not known
        return expression(element)
    return None


def _at_once(dataset: Any) -> int:
    """A negative setting is left to TensorFlow, which goes by the machine's cores. So is a `map` with none."""
    cycle, calls = (vars(dataset).get(name) for name in ("_cycle_length", "_num_parallel_calls"))
    if (setting := calls if cycle is None else cycle) is None:
        return _CORES if type(dataset).__name__ in _MAPS else 1
    number = _number(setting) if _number(setting) > 0 else _CORES
    # A parallel interleave opens two further cycles ahead.
    return 3 * number if "_prefetch_input_elements" in vars(dataset) else number
