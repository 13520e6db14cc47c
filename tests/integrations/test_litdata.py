"""LitData, which reads its chunks where they are, or copies them to a cache of its own first."""

import pytest
from offline import needs
from unharmed import compare, write

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("litdata")]

CHUNKS = """
    from litdata.streaming import Cache
    chunks = Cache(ROOT, chunk_size=8)
    for i in range(512):
        chunks[i] = draw.randbytes(80_000)
    chunks.done()
    chunks.merge()
"""


@pytest.mark.parametrize(
    "where", ["ROOT", "'local:' + ROOT, cache_dir=tempfile.mkdtemp(dir='.')"], ids=["in place", "copied"]
)
def test_litdata(work, mount, where):
    body = f"""
        import litdata
        dataset = litdata.StreamingDataset({where}, shuffle=True)
        train(map(b"".join, litdata.StreamingDataLoader(dataset, batch_size=4, num_workers=2)))
    """
    run = compare(work, mount, write(work, CHUNKS), body)
    assert run.summary["notes"] == []
    assert run.summary["hits"] >= 0.6 * run.summary["opens"] > 0
