"""Many tables, looked up together."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from . import _keyed, _operators
from ._bag import EmbeddingBag
from ._cache import Cache, settings_of
from ._file import OpenFiles, PathLike
from ._layout import Bags, Layout, bounded_layout, check_keys, dict_layout, form_of, jagged_layout, parts_of
from ._module import LoadTogether, options_of, weight_of
from ._table import Rows, Stats, about, store_of


@dataclass(frozen=True)
class Table:
    """A table of a collection, with options of its own.

    Args:
        weight: a matrix in host memory, which is shared and not copied, or the path of a file.
        key: its name in a file of several tensors; by default the table's name, with or without ".weight".
        features: the keys of a batch that look it up; by default its name.
        mode: by default the collection's.

    The others are those of `torch.nn.EmbeddingBag`.
    """

    weight: Tensor | PathLike
    key: str | None = None
    features: Sequence[str] = ()
    mode: str | None = None
    include_last_offset: bool | None = None
    padding_idx: int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0


class EmbeddingBagCollection(nn.Module):
    """Embedding tables for inference that share one budget on the device, one Go process, and one exchange a batch.

    Args:
        tables: by name, a `Table`, or just its weight, or a `torch.nn.EmbeddingBag` whose weight and options it takes.
        cache_bytes: the most device memory for the rows of all tables.
        mode, include_last_offset: as in PyTorch, for the tables that do not say.
        is_weighted: whether a keyed jagged batch's weights are used; by default if it has any.

    The other arguments are those of `EmbeddingBag`.
    """

    def __init__(
        self,
        tables: Mapping[str, Table | Tensor | PathLike | nn.Module],
        cache_bytes: int,
        *,
        mode: str = "sum",
        include_last_offset: bool = False,
        is_weighted: bool | None = None,
        device: torch.device | str | None = None,
        policy: str | None = None,
        model: PathLike | None = None,
        prefetcher: PathLike | None = None,
        confidence: float = 0.5,
    ) -> None:
        super().__init__()
        if not isinstance(tables, Mapping) or not tables:
            raise ValueError("tables must be a dict of at least one table by name; convert() takes a model")
        files, described = OpenFiles(), {name: _described(name, table) for name, table in tables.items()}
        rows = [Rows.of(name, store_of(name, t.weight, files, t.key), None, device) for name, t in described.items()]
        cache = Cache(rows, settings_of(policy, model, prefetcher, confidence, cache_bytes=cache_bytes))
        bags = {}
        for number, (name, t) in enumerate(described.items()):
            has_end = include_last_offset if t.include_last_offset is None else t.include_last_offset
            options = {"padding_idx": t.padding_idx, "max_norm": t.max_norm, "norm_type": t.norm_type}
            bags[name] = EmbeddingBag._sharing(cache, number, t.mode or mode, has_end, **options)
        self._gather(cache, bags, {name: t.features for name, t in described.items()}, is_weighted)
        cache._latest.start()

    def _gather(
        self, cache: Cache, bags: dict[str, EmbeddingBag], features: Mapping[str, Sequence[str]], weighted: bool | None
    ) -> None:
        self.cache, self._weighted = cache, weighted
        self.embedding_bags = nn.ModuleDict()
        self.embedding_bags._modules.update(bags)  # Its own methods refuse names such as "items" and "type".
        LoadTogether.register(self, {f"embedding_bags.{name}": bag for name, bag in bags.items()})
        uses = [
            (feature, name)
            for name, keys in features.items()
            for feature in ([keys] if isinstance(keys, str) else keys or [name])
        ]
        users = Counter(feature for feature, _ in uses)
        # As in TorchRec, the outputs of a feature that several tables take are told apart by the table.
        self._outputs = [(key if users[key] == 1 else f"{key}@{name}", key, bags[name]) for key, name in uses]
        self._last: tuple[list[object], Layout] = [], Layout()

    @classmethod
    def _sharing(cls, cache: Cache, bags: dict[str, EmbeddingBag], original: Any) -> "EmbeddingBagCollection":
        """A stand-in for TorchRec's collection."""
        collection = cls.__new__(cls)
        nn.Module.__init__(collection)
        collection._configs = original.embedding_bag_configs()
        features = {config.name: config.feature_names for config in collection._configs}
        collection._gather(cache, bags, features, original.is_weighted())
        return collection

    def embedding_bag_configs(self) -> Any:
        """Those of the TorchRec collection that `convert` replaced by this one."""
        return self._configs

    def is_weighted(self) -> bool:
        return bool(self._weighted)

    @property
    def stats(self) -> dict[str, Stats]:
        """Each table's counts, by name."""
        return {name: bag.stats for name, bag in self._bags().items()}

    def _bags(self) -> dict[str, EmbeddingBag]:
        return cast(dict[str, EmbeddingBag], self.embedding_bags._modules)

    def swap(self, weights: Mapping[str, Tensor | PathLike] | PathLike, *, prefix: str | None = None) -> None:
        """As `Cache.swap`."""
        if isinstance(weights, Mapping):  # In a converted model, the cache knows a table by its whole path.
            weights = {self._bags()[n]._rows.name if n in self._bags() else n: rows for n, rows in weights.items()}
        self.cache.swap(weights, prefix=prefix)

    def close(self) -> None:
        """As `Cache.close`."""
        self.cache.close()

    def prefetch(self, features: Mapping[str, Bags] | _keyed.KeyedJagged) -> None:
        """Announce a batch that comes after the next lookup, in the order that batches will come."""
        if isinstance(features, Mapping):
            check_keys(self._outputs, features)
        given = features if isinstance(features, Mapping) else _keyed.split(features, None)
        announced = [bag._announced(parts_of(bag, given[key])[0]) for _, key, bag in self._outputs if key in given]
        self.cache._version().announce(announced)

    def forward(self, features: Mapping[str, Bags] | _keyed.KeyedJagged) -> Any:
        """The pooled rows of each feature: a dict for a dict, and a KeyedTensor of float32 for a keyed jagged batch."""
        if isinstance(features, Mapping):
            return self._pool(features, dict_layout)
        weights = None if self._weighted is False else features.weights_or_none()
        if self._weighted and weights is None:
            raise ValueError("the collection is weighted, and the batch has no weights")
        pooled = self._pool_jagged(features, weights)
        if samples := _keyed.expansions(features):
            pooled = {name: pooled[name].index_select(0, samples[key]) for name, key, _ in self._outputs}
        return _keyed.output_type(features)(
            keys=[name for name, _, _ in self._outputs],
            length_per_key=[bag.embedding_dim for _, _, bag in self._outputs],
            values=torch.cat([pooled[name].float() for name, _, _ in self._outputs], 1),
        )

    def _pool(self, features: Mapping[str, Bags], make: Callable[..., Layout]) -> dict[str, Tensor]:
        layout = self._layout(make, features.keys(), features.values(), features)
        if not layout.groups:
            return {}
        inputs: list[Any] = [features[key] if part is None else features[key][part] for key, part in layout.inputs]
        sizes = [inputs[at].numel() if unpooled else inputs[at].shape[0] - end for at, unpooled, end in layout.sizes]
        pooled = self._call(_operators.lookup, layout, sizes, inputs)
        for name, key, bag, has_end in layout.apart:
            try:
                pooled[name] = bag._pool(pooled[name], *parts_of(bag, features[key]), has_end)
            except (RuntimeError, IndexError) as error:
                raise ValueError(about(bag._rows.name, error)) from None
        return pooled

    def _layout(self, make: Callable[..., Layout], keys: Iterable[str], features: Iterable[Any], *more: Any) -> Layout:
        """Checking and grouping the features takes longer than a small lookup, so it is done once for batches alike."""
        if torch.compiler.is_compiling():
            return make(self._outputs, *more)
        options = [(bag.mode, bag.include_last_offset, bag.padding_idx, bag.max_norm) for _, _, bag in self._outputs]
        kind, last = [make, self.cache._changes, options, *keys, *map(form_of, features)], self._last
        if last[0] != kind:
            last = self._last = kind, make(self._outputs, *more)
        return last[1]

    def _pool_jagged(self, batch: _keyed.KeyedJagged, weights: Tensor | None) -> dict[str, Tensor]:
        keys, tensors, bags = batch.keys(), (batch.values(), batch.offsets(), weights), _keyed.bags_per_key(batch)
        layout = self._layout(jagged_layout, keys, [tensors], keys, *tensors)
        if layout.apart:
            return self._pool(_keyed.split(batch, weights), bounded_layout)
        return self._call(_operators.lookup_jagged, layout, [bags[at] for at, _, _ in layout.sizes], *tensors, bags)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": ([], Layout())}

    def _call(self, operator: Any, layout: Layout, sizes: list[int], *arguments: Any) -> dict[str, Tensor]:
        recording = torch.is_grad_enabled()
        training = recording and any(bag._expects_gradient() for _, _, bag in self._outputs)
        lengths = [sizes[start:end] for start, end in layout.groups]
        outputs = operator(
            self.cache._handle, layout.like, [sum(n) for n in lengths], training, layout.words, *arguments
        )
        parts = [part for at, output in enumerate(outputs) for part in output.split_with_sizes(lengths[at])]
        # Autograd refuses changes in place to views like these.
        return {name: parts[at].clone() if recording else parts[at] for name, at in layout.order}

    def requires_grad_(self, requires_grad: bool = True) -> "EmbeddingBagCollection":
        for bag in self._bags().values():
            bag.requires_grad_(requires_grad)
        return self


def _described(name: str, table: Table | Tensor | PathLike | nn.Module) -> Table:
    if not isinstance(name, str) or not name or "." in name:
        raise ValueError(f"a table's name must be text with no dot, not {name!r}; Table takes any key and features")
    if not isinstance(table, nn.Module):
        return table if isinstance(table, Table) else Table(table)
    if not hasattr(table, "include_last_offset"):
        raise TypeError(about(name, f"a collection pools its rows, so it cannot stand in for {type(table).__name__}"))
    return Table(weight_of(table), **options_of(table))
