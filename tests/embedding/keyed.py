import torch


class Jagged:
    """A keyed jagged batch that is not TorchRec's, from each key's indices and the lengths of its bags."""

    def __init__(self, features, weights=None):
        self._keys = list(features)
        self._values, lengths = (torch.cat(parts) for parts in zip(*features.values(), strict=True))
        self._offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        self._weights = weights and torch.cat([weights[key] for key in features])

    def keys(self):
        return self._keys

    def values(self):
        return self._values

    def offsets(self):
        return self._offsets

    def weights_or_none(self):
        return self._weights
