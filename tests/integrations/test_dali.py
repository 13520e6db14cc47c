"""DALI's readers, in a pipeline that runs on the CPU."""

import pytest
from offline import needs
from unharmed import compare

from harness import backdate, write_blobs

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("nvidia.dali")]

FILES = 384


@pytest.mark.parametrize("order", ["random_shuffle=True, initial_fill=16", "shuffle_after_epoch=True"])
def test_dali_file_reader(work, mount, order):
    write_blobs(work.path / "data" / "class", FILES)
    body = f"""
        from nvidia.dali import fn, pipeline_def

        @pipeline_def(batch_size=4, num_threads=2, device_id=None, seed=1)
        def files():
            return fn.readers.file(file_root=ROOT, file_filters=["*.bin"], {order})[0]

        (pipeline := files()).build()
        train(b"".join(np.array(file).tobytes() for file in pipeline.run()[0]) for _ in range({FILES} // 4))
    """
    compare(work, mount, backdate(work.path / "data"), body)
