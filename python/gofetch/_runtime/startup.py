"""Waits for the job to import its DataLoader and decoders. Every Python loads this, so it imports nothing new."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_ROOT = __name__.partition(".")[0]

# The job's module, and the module and function of ours that patch it.
_TARGETS = {
    "torch.utils.data": ("_runtime.startup", "_patch_loaders"),
    "PIL.Image": ("_integrations.pillow.decoders", "patch"),
    "PIL._webp": ("_integrations.pillow.decoders", "patch_webp"),
    "PIL._avif": ("_integrations.pillow.decoders", "patch_avif"),
    "torchvision.io.image": ("_integrations.torchvision", "patch"),
    "cv2": ("_integrations.opencv", "patch"),
}


def install() -> None:
    """Patches what is loaded now, and the rest as soon as it is."""
    for name in _TARGETS:
        if sys.modules.get(name) is not None:
            _patch(name, sys.modules[name])
    if not any(type(finder).__name__ == _GoFetchFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GoFetchFinder())


def _patch(name: str, module: ModuleType) -> None:
    ours, function = _TARGETS[name]
    try:
        from . import native

        if native.attach():
            getattr(__import__(f"{_ROOT}.{ours}", fromlist=[function]), function)(module)
    except Exception:  # such as a Python without ctypes; the job must go on
        pass


def _patch_loaders(module: ModuleType) -> None:
    from .._integrations.torch import dataloader

    dataloader.patch()
    if terms := os.environ.get("GOFETCH_JOB_PREPARED"):
        from .._sample_cache import prepared

        prepared.patch(terms)
    if os.environ.get("GOFETCH_JOB_DEVICE"):
        from .._integrations.torch import device

        device.patch(module.DataLoader)


class _GoFetchFinder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _TARGETS or name in self._asking:  # another tool's finder may ask all the others too
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _PatchingLoader(spec.loader, name)  # type: ignore[assignment]
                    return spec
        finally:
            self._asking.discard(name)
        return None


class _PatchingLoader:
    def __init__(self, loader: Any, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(self._name, module)
