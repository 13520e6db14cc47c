"""MosaicML Streaming, which reads its shards where they are, or copies them to a folder of its own first."""

import pytest
from offline import needs
from unharmed import compare, write

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("streaming")]

SHARDS = """
    from streaming import MDSWriter
    with MDSWriter(out=ROOT, columns={"content": "bytes"}, size_limit=700_000) as shards:
        for _ in range(256):
            shards.write({"content": draw.randbytes(80_000)})
"""


@pytest.mark.parametrize(
    "where", ["local=ROOT", "remote=ROOT, local=tempfile.mkdtemp(dir='.')"], ids=["in place", "copied"]
)
def test_mosaicml_streaming(work, mount, where):
    body = f"""
        import streaming, torch
        order = dict(shuffle=True, shuffle_block_size=32, num_canonical_nodes=1)
        dataset = streaming.StreamingDataset({where}, batch_size=4, **order)
        train(b"".join(batch["content"]) for batch in torch.utils.data.DataLoader(dataset, 4, num_workers=2))
    """
    compare(work, mount, write(work, SHARDS), body)
