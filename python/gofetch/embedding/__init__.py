"""Embedding tables larger than the device's memory, for inference."""

from ._bag import Embedding, EmbeddingBag
from ._cache import Cache
from ._collection import EmbeddingBagCollection, Table
from ._convert import convert
from ._file import save_table
from ._int8 import quantize
from ._server import TableError
from ._table import Stats

__all__ = [
    "Cache",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Stats",
    "Table",
    "TableError",
    "convert",
    "quantize",
    "save_table",
]
