"""The hooks for third-party libraries, which no other part of the hooks may name. Every Python loads this file."""

PATCHES = {
    "torch.utils.data": ("torch.hooks", "patch"),
    "torch.serialization": ("weights", "patch_torch"),
    "safetensors.torch": ("weights", "patch_safetensors"),
    "safetensors.numpy": ("weights", "patch_safetensors"),
    "safetensors.flax": ("weights", "patch_safetensors"),
    "transformers.modeling_utils": ("weights", "patch_transformers"),
    "grain._src.python.dataset.transformations.prefetch": ("grain", "patch"),
    "PIL.Image": ("pillow.decoders", "patch"),
    "PIL._webp": ("pillow.decoders", "patch_webp"),
    "PIL._avif": ("pillow.decoders", "patch_avif"),
    "torchvision.io.image": ("torchvision", "patch"),
    "cv2": ("opencv", "patch"),
    "botocore.client": ("s3.botocore", "patch"),
    "s3transfer.manager": ("s3.botocore", "patch_transfers"),
    "aiobotocore.client": ("s3.aiobotocore", "patch"),
    "s3fs.core": ("s3.aiobotocore", "patch_s3fs"),
    "tensorflow": ("tfdata.hooks", "patch"),
}
"""For each module of the job's, the module and function in this package that are given it once it is imported."""
