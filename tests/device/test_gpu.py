"""What only a GPU can show. `make test-gpu` runs these, and they are skipped where there is none."""

import random
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

from gofetch import device
from gofetch.device import _cufile
from harness import TIMEOUT, wait_until, write_blobs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")


@pytest.fixture(autouse=True)
def log_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # cuFile writes cufile.log to the working directory


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("depth", [1, 8, None])
def test_batches_are_whole_while_the_gpu_runs_far_behind_the_host(pinned, depth):
    epoch = [{"x": torch.full((1 << 20,), float(i), pin_memory=pinned), "y": [torch.tensor(i)]} for i in range(64)]
    loader, results = device.prefetch(epoch, depth=depth), []
    for batch in loader:
        torch.cuda._sleep(5_000_000)  # memory that was handed out again too soon would be overwritten meanwhile
        results.append(torch.stack([batch["x"].min(), batch["x"].max(), batch["y"][0].float()]))
    assert results[0].is_cuda and torch.stack(results).tolist() == [[i] * 3 for i in range(64)]
    assert loader.statistics.transfer_seconds > 0


def test_a_graph_can_be_captured_while_the_thread_allocates_and_waits():
    capturing = threading.Event()

    def growing():
        for i in range(6):
            assert i == 0 or capturing.wait(TIMEOUT)
            yield torch.full((1 << 20 + i,), float(i))  # too large for any block that an allocator has kept

    loader = device.prefetch(growing(), depth=8, ahead=True)
    batches = iter(loader)
    static = next(batches)[:8].clone()
    static.add(1)  # loads the kernel
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = static + 1
        capturing.set()
        wait_until(lambda: any(isinstance(item, BaseException) for item in [*loader._last.queue]))  # the epoch's end
    for i, batch in zip(range(1, 6), batches, strict=True):
        static.copy_(batch[-8:])
        graph.replay()
        assert result.tolist() == [i + 1] * 8


def test_a_resident_dataset_gives_the_loaders_batches():
    loader = data.DataLoader(data.TensorDataset(torch.rand(500, 8), torch.arange(500)), 32)
    for kept, plain in zip(device.resident(loader), loader, strict=True):
        assert all(a.is_cuda and torch.equal(a.cpu(), b) for a, b in zip(kept, plain, strict=True))


@pytest.mark.parametrize("with_cufile", [True, False])
def test_ranges_and_arrays_arrive_by_either_route(tmp_path, monkeypatch, with_cufile):
    def refuse():
        raise _cufile.Unavailable("turned off")

    if not with_cufile:
        monkeypatch.setattr(_cufile, "library", refuse)
    contents = random.Random(0).randbytes(40_000_123)
    (tmp_path / "data").write_bytes(contents)
    for offset, length in (0, len(contents)), (4096, 8192), (1, 5000), (len(contents) - 7, 7):
        tensor, route, reason = device.read(tmp_path / "data", offset, length)
        print(route, reason)
        assert tensor.is_cuda and tensor.cpu().numpy().tobytes() == contents[offset : offset + length]
        assert with_cufile or (route, reason) == ("pinned", "turned off")
    array = np.random.default_rng(0).random((300, 70))
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(device.read_npy(tmp_path / "a.npy", slice(5, 250)).tensor.cpu(), array[5:250])


def test_cufile_reads_a_copy_by_the_same_route_as_any_file_on_the_caches_disk(work, mount):
    remote = mount(write_blobs(work.path / "data", count=1, size=400_000))
    body = """
        from announced import *
        from gofetch import device
        expect_copy(open(path := cached("00000.bin")))
        for each in path, Path(sys.argv[2], path.name):
            tensor, route, reason = device.read(each)
            assert tensor.is_cuda and tensor.cpu().numpy().tobytes() == each.read_bytes()
            print(route, reason)
    """
    of_copy, of_local_file = work.run(work.script(body, remote.path, remote.source, torch=False)).stdout.splitlines()
    assert of_copy == of_local_file


def test_the_flag_delivers_on_the_gpu(work):
    body = "print({batch.device.type for batch in DataLoader(torch.rand(64, 3), 4, num_workers=2)})"
    assert work.run(work.script(body), "--device-prefetch").stdout == "{'cuda'}\n"
