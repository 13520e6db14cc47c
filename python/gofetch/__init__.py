"""GoFetch makes an unchanged training job read slow storage at local speed.

`gofetch run -- python train.py` needs nothing from this package. It is for notebooks, and for programs that
have no PyTorch DataLoader. docs/python.md has examples. `gofetch.device`, which needs torch, feeds the GPU.
"""

from ._api import GoFetchError, Range, announce, enable
from ._metrics.summary import stats
from ._shuffle import ShuffleBuffer

__all__ = ["GoFetchError", "Range", "ShuffleBuffer", "announce", "enable", "stats"]
__version__ = "0.1.0"
