"""Writes what internal/ml/nn/file.go reads."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch

FORMAT_VERSION = 1


def make_room(out: str) -> None:
    """Fails before training, rather than after it, if the model cannot be written."""
    folder = Path(out).parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} cannot be written to; choose another --out")


def save(out: str, kind: str, settings: Mapping[str, int], weights: Mapping[str, torch.Tensor]) -> None:
    """An earlier model stays until the new one is whole."""
    content = {
        "format": f"gofetch-{kind}",
        "version": FORMAT_VERSION,
        "settings": dict(settings),
        "weights": {name: tensor.contiguous().clone() for name, tensor in weights.items()},
    }
    partial = Path(out).with_name(f".{Path(out).name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            torch.save(content, file)
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
