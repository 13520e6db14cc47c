"""Ray Data, which reads in worker processes that Ray's own daemon starts."""

import tempfile

import pytest
from offline import needs
from unharmed import compare, write

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("ray")]

FILES = """
    import pyarrow, pyarrow.parquet
    for folder in "tables", "blobs":
        os.mkdir(f"{ROOT}/{folder}")
    for i in range(16):
        rows = pyarrow.table({"bytes": [draw.randbytes(80_000) for _ in range(8)]})
        pyarrow.parquet.write_table(rows, f"{ROOT}/tables/{i:02d}.parquet")
    for i in range(256):
        with open(f"{ROOT}/blobs/{i:03d}.bin", "wb") as file:
            file.write(draw.randbytes(20_000))
"""


def test_ray_data(work, mount):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Ray's sockets need a short path
        body = f"""
            import ray
            small = dict(num_cpus=2, object_store_memory=200 << 20, include_dashboard=False, log_to_driver=False)
            ray.init("local", **small, _temp_dir="{short}")
            random.seed(0)  # Ray 2.53 draws its ports from this stream, and how often depends on the kernel's ports
            ray.data.DataContext.get_current().execution_options.preserve_order = True
            for dataset in ray.data.read_parquet(ROOT + "/tables"), ray.data.read_binary_files(ROOT + "/blobs"):
                train(b"".join(batch["bytes"]) for batch in dataset.iter_batches(batch_size=8))
        """
        compare(work, mount, write(work, FILES), body)
