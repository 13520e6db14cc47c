"""Rows of 8-bit integers, packed as PyTorch packs them: a byte for each value, then a float32 scale and offset."""

import torch
from torch import Tensor

TRAILER_BYTES = 8
CHUNK_VALUES = 1 << 22


def quantize(weight: Tensor) -> Tensor:
    """A table at a byte for each value, with a scale and an offset for each row, as a uint8 matrix 8 columns wider."""
    if weight.dim() != 2 or not weight.is_floating_point() or 0 in weight.shape:
        raise ValueError(f"only a floating-point matrix can be quantized, not {weight.dtype} of {tuple(weight.shape)}")
    packed = torch.empty(len(weight), weight.shape[1] + TRAILER_BYTES, dtype=torch.uint8, device="cpu")
    step = CHUNK_VALUES // weight.shape[1] + 1
    for rows, into in zip(torch.split(weight.detach(), step), torch.split(packed, step), strict=True):
        if not rows.isfinite().all():
            raise ValueError("a table with an infinity or a NaN cannot be quantized")
        into.copy_(torch.ops.quantized.embedding_bag_byte_prepack(rows.to("cpu", torch.float32).contiguous()))
    return packed


def from_quantized(weight: Tensor) -> Tensor:
    """Packs the weight of a module from torch.ao.nn.quantized."""
    if weight.dtype != torch.quint8 or weight.qscheme() != torch.per_channel_affine_float_qparams:
        raise ValueError(f"a quantized table needs 8 bits and a scale for each row, not {weight.dtype}")
    scales = weight.q_per_channel_scales().float()
    trailers = torch.stack([scales, -weight.q_per_channel_zero_points().float() * scales], 1)
    return torch.cat([weight.int_repr(), trailers.view(torch.uint8)], 1)


def looks_packed(rows: Tensor) -> bool:
    """Whether the first rows end in scales and offsets, as other bytes hardly ever do."""
    if rows.shape[1] <= TRAILER_BYTES:
        return False
    trailers = rows[:256, -TRAILER_BYTES:].reshape(-1).clone().view(torch.float32).view(-1, 2)
    return bool(trailers.isfinite().all() and (trailers[:, 0] >= 0).all())


def pooled(rows: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None, has_end: bool) -> Tensor:
    """The sums of bags of packed rows, in float32."""
    sums: Tensor = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(
        rows, indices, offsets, per_sample_weights=weights, include_last_offset=has_end
    )
    return sums


def unpacked(rows: Tensor, indices: Tensor) -> Tensor:
    """Some packed rows in float32, rounded as in a sum."""
    return pooled(rows, indices, torch.arange(len(indices), dtype=indices.dtype, device=rows.device), None, False)
