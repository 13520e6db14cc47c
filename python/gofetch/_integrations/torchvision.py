"""Answers torchvision's decoders from the cache."""

import functools
import os
import sys
from typing import Any

from .._runtime.patching import hooked, unseen
from .._sample_cache import decoded
from .._sample_cache.decoded import LARGEST_FILE, SMALLEST_FILE, loaded, through_cache
from .torch import tensors

_OPERATORS = "decode_image", "decode_jpeg", "decode_png", "decode_webp", "decode_gif"


def patch(_: Any) -> None:
    """Goes beneath the Python functions, so that their checks and warnings stay and TorchScript compiles them."""
    for name in _OPERATORS:
        packet = getattr(loaded("torch").ops.image, name, None)
        if packet is not None and not hooked(packet._op):
            hook = unseen(functools.partial(_decode_tensor, packet._op, name), packet._op)
            if script := sys.modules.get("torch.jit._builtins"):
                script._register_builtin(hook, f"image::{name}")
            packet._op = hook


@functools.cache
def _torchvision_build() -> str:
    torch, vision = loaded("torch"), loaded("torchvision")
    home = os.path.dirname(vision.__file__)
    libraries = sorted((n, os.path.getsize(os.path.join(home, n))) for n in os.listdir(home) if n.endswith(".so"))
    return decoded.build(None, str(torch.__version__), vision.__version__, libraries)


def _decode_tensor(operator: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
    torch = loaded("torch")
    data: Any = arguments[0] if arguments else None
    suitable = (
        type(data) is torch.Tensor
        and not torch.jit.is_tracing()
        and SMALLEST_FILE <= data.numel() <= LARGEST_FILE
        and not keywords
        and all(type(option) in (int, bool) for option in arguments[1:])
        and tensors.plain(data)
        and data.dtype == torch.uint8
        and data.stride() == (1,)
    )
    attempt = decoded.attempt() if suitable else None
    if attempt is None:
        return operator(*arguments, **keywords)
    encoded = bytes(tensors.memory(data)) if attempt.looks else None
    recipe = f"torchvision {_torchvision_build()} {name} {arguments[1:]}"
    return through_cache(attempt, encoded, recipe, lambda: operator(*arguments), tensors.pack, tensors.unpack)
