"""Replaces a model's embedding modules."""

import warnings
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from ._bag import Embedding, EmbeddingBag
from ._cache import Cache, settings_of
from ._collection import EmbeddingBagCollection
from ._file import OpenFiles, PathLike, TableFile, TensorFile
from ._module import LOADED, LoadTogether, TableModule, options_of, weight_of
from ._table import Rows, store_of

_TORCHREC = "torchrec.modules.embedding_modules.EmbeddingBagCollection"
_QUANTIZED = "torch.ao.nn.quantized.modules.embedding_ops"


def convert(
    model: nn.Module,
    cache_bytes: int,
    *,
    checkpoint: PathLike | None = None,
    prefix: str | None = None,
    device: torch.device | str | None = None,
    policy: str | None = None,
    caching_model: PathLike | None = None,
    prefetcher: PathLike | None = None,
    confidence: float = 0.5,
) -> Cache:
    """Replace a model's `nn.EmbeddingBag`, `nn.Embedding` and TorchRec collections by tables that share one cache.

    The model keeps its `forward` and the keys of its checkpoints. An error leaves it as it was.

    Args:
        cache_bytes: the most device memory for the rows of all tables.
        checkpoint: a safetensors file or a PyTorch checkpoint of the whole model, which may then be on the meta
            device. The tables stay in the file, and the rest is loaded. Without one, they stay in host memory.
        prefix: what precedes the model's keys, if the checkpoint has several sets of them.
        device: of the cached rows; by default that of the first table.
        caching_model: `EmbeddingBag`'s `model`. The other arguments are that class's too.
    """
    originals = _convertible(model)
    weights = {name: weight_of(module) for name, module in originals.items()}
    rest: dict[str, Any] = {}
    if checkpoint is None:
        stores = {name: store_of(name, weight, OpenFiles()) for name, weight in weights.items()}
    else:
        stores, rest = _read(TensorFile(checkpoint), prefix, model, originals)
    if device is None:
        device = next((weight.device for weight in weights.values() if not weight.is_meta), "cpu")
    rows = [Rows.of(n, stores[n], None if w.is_quantized else w.dtype, device) for n, w in weights.items()]
    cache = Cache(rows, settings_of(policy, caching_model, prefetcher, confidence, cache_bytes=cache_bytes))
    stand_ins: dict[nn.Module, nn.Module] = {}
    for number, (name, module) in enumerate(originals.items()):
        options = options_of(module)
        table: TableModule = (EmbeddingBag._sharing if "mode" in options else Embedding._in_cache)(
            cache, number, **options
        )
        stand_ins[module] = table.train(module.training).requires_grad_(weights[name].requires_grad)
    for theirs in _torchrec_collections(model):
        if all(bag in stand_ins for bag in theirs.embedding_bags.values()):
            bags: Any = {name: stand_ins[bag] for name, bag in theirs.embedding_bags.items()}
            stand_ins[theirs] = EmbeddingBagCollection._sharing(cache, bags, theirs).train(theirs.training)
    cache._latest.start()

    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in stand_ins:
                parent._modules[name] = stand_ins[child]
    if rest:
        model.load_state_dict(rest, assign=any(t.is_meta for t in (*model.parameters(), *model.buffers())))
        if empty := [name for name, buffer in model.named_buffers() if buffer.is_meta]:
            warnings.warn(
                f"gofetch: no checkpoint holds {', '.join(empty)}, which stay on the meta device", stacklevel=2
            )
    everywhere = model.named_modules(remove_duplicate=False)
    LoadTogether.register(model, {n: m for n, m in everywhere if isinstance(m, TableModule) and m._cache is cache})
    model.register_forward_pre_hook(_Pin(cache, True))
    model.register_forward_hook(_Pin(cache, False), always_call=True)
    return cache


class _Pin:
    """A hook that keeps a swap from taking effect between the lookups of one call of the model."""

    def __init__(self, cache: Cache, begins: bool) -> None:
        self.cache, self.begins = cache, begins

    def __call__(self, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self.cache._pins.call = self.cache._latest if self.begins else None


def _torchrec_collections(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if f"{type(module).__module__}.{type(module).__name__}" == _TORCHREC]


def _convertible(model: nn.Module) -> dict[str, nn.Module]:
    """The modules to replace, by name. It warns of those that must stay."""
    found, owners = {}, defaultdict(set)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners[parameter].add(module)
    for name, module in model.named_modules():
        quantized = type(module).__module__ == _QUANTIZED and hasattr(module, "num_embeddings")
        if not quantized and not isinstance(module, nn.EmbeddingBag | nn.Embedding):
            continue
        if not name:
            raise ValueError("convert() replaces the modules inside a model; for a single one, use from_module()")
        if not quantized and type(module).forward not in (nn.EmbeddingBag.forward, nn.Embedding.forward):
            reason = "it has a forward of its own"
        elif module._forward_hooks or module._forward_pre_hooks or hasattr(module, "parametrizations"):
            reason = "it has hooks or a parametrization"
        elif not quantized and len(owners[module.weight]) > 1:
            reason = "its weight is tied to another module's"
        else:
            found[name] = module
            continue
        warnings.warn(f"gofetch: {name} stays as it is, since {reason}", stacklevel=3)
    if not found:
        raise ValueError("the model has no nn.EmbeddingBag or nn.Embedding that can be converted")
    return found


def _read(
    file: TensorFile, prefix: str | None, model: nn.Module, originals: dict[str, nn.Module]
) -> tuple[dict[str, Tensor | TableFile], dict[str, Any]]:
    """A checkpoint's tables, and a state dict of the rest. It must suit the model."""
    if any(weight_of(module).is_quantized for module in originals.values()):
        raise ValueError("a quantized module cannot stay in a checkpoint; load it, and convert the model without one")
    wanted = model.state_dict(keep_vars=True)
    if other := next((key for key, value in wanted.items() if not isinstance(value, Tensor)), None):
        raise ValueError(f"{other} is not a tensor; convert the model without a checkpoint, and then load or swap one")
    if prefix is None:
        names = defaultdict(list)
        for key, tensor in wanted.items():
            names[id(tensor)].append(key)
        prefix = file.prefix_of(list(names.values()))
    # A tensor that several modules share may be saved under only one of its names.
    saved = {id(tensor): prefix + key for key, tensor in wanted.items() if prefix + key in file.places}
    for key, tensor in wanted.items():
        if id(tensor) not in saved:
            raise ValueError(f"{file.path} lacks {prefix + key!r}")
        if (shape := file.places[saved[id(tensor)]].shape) != tensor.shape:
            raise ValueError(f"{file.path} has {key!r} of shape {shape}, and the model's is {tuple(tensor.shape)}")
    keys = (name.removeprefix(prefix) for name in file.places if name.startswith(prefix))
    roots = {key.partition(".")[0] for key in wanted}  # Beside the model, a checkpoint may hold other things.
    if extra := next((key for key in keys if key not in wanted and (prefix or key.partition(".")[0] in roots)), None):
        raise ValueError(f"{file.path} has {prefix + extra!r}, for which the model has no place")
    tables = {id(module.weight) for module in originals.values()}
    loaded = {
        id(t): _like(t, file.mapped(saved[id(t)]).to(t.dtype, copy=True))
        for t in wanted.values()
        if id(t) not in tables
    }
    stores: dict[str, Tensor | TableFile] = {n: TableFile(file, saved[id(m.weight)]) for n, m in originals.items()}
    return stores, {key: loaded.get(id(tensor), LOADED) for key, tensor in wanted.items()}


def _like(original: Tensor, tensor: Tensor) -> Tensor:
    """One parameter for all of its names, so that tied weights stay tied when they are assigned."""
    return nn.Parameter(tensor, original.requires_grad) if isinstance(original, nn.Parameter) else tensor
