"""Model weights are read from their source once, and not at all for a second start."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

from harness import backdate, wait_until
from slow_mount import ENGINE
from warming import ask

SHARD = 24 << 20
PREAMBLE = """
import glob, sys, zlib, torch
from safetensors import safe_open
from safetensors.torch import load_file
root = sys.argv[1]
shards = sorted(glob.glob(root + "/*.safetensors"))
def show(tensors):
    print(sum(zlib.crc32(tensor.numpy()) for tensor in tensors.values()), flush=True)
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("model"), torch.Generator().manual_seed(0)
    for shard in 1, 2:
        layers = {f"{shard}.{i}": torch.rand(SHARD // 24 // 4, generator=draw) for i in range(24)}
        save_file(layers, folder / f"model-0000{shard}-of-00002.safetensors")
    torch.save(layers, folder / "model.pt")
    return backdate(folder)


def job(work, body, root):
    return work.script(PREAMBLE + textwrap.dedent(body), root, torch=False)


def test_ranks_read_the_source_once_and_a_second_start_not_at_all(work, mount, model):
    body = """
        for path in shards:
            show(load_file(path))
        show(torch.load(root + "/model.pt"))
    """
    expected, slow = work.plain(job(work, body, model)).stdout, mount(model, read=0.002)
    command = job(work, body, slow.path)
    with ThreadPoolExecutor() as pool:
        ranks = list(pool.map(lambda _: work.plain([*work.prefix(), *command]), range(2)))
    total = slow.stats().total
    assert [rank.stdout for rank in ranks] == [expected] * 2
    assert total.job_bytes == 0 and 3 * SHARD < total.bytes < 4.5 * SHARD, "a stalled rank's copy may be begun again"
    slow.reset()
    assert work.run(command).stdout == expected and slow.stats().total.bytes == 0


def test_the_next_shard_is_started_early(work, mount, model):
    slow = mount(model, read=0.002)
    with work.start(job(work, "load_file(shards[0]); sys.stdin.read()", slow.path)) as running:
        wait_until(lambda: slow.stats().paths["model-00002-of-00002.safetensors"].bytes_by[ENGINE] > SHARD)
        running.finish()


def test_a_look_at_one_tensor_does_not_cost_the_model(work, mount, model):
    body = """
        for path in shards:
            with safe_open(path, "pt") as file:
                print(file.keys()[-1], file.get_slice(file.keys()[0])[:4])
        print(list(torch.load(root + "/model.pt", mmap=True)))
    """
    slow = mount(model, read=0.002)
    work.run(job(work, body, slow.path))
    assert slow.stats().total.bytes_by[ENGINE] < SHARD


def test_a_mapped_checkpoint_is_loaded_ahead_and_kept(work, mount, model):
    body = """
        show(torch.load(root + "/model.pt", mmap=True))
        sys.stdin.read()
    """
    slow = mount(model, read=0.05)
    with work.start(job(work, body, slow.path)) as running:
        expected = running.process.stdout.readline()
        wait_until(lambda: ask(work, "cache", "verify")["checked"]["bytes"] > SHARD)
        running.finish()
    total = slow.stats().total
    assert total.job_bytes < total.bytes_by[ENGINE] and total.bytes < 1.5 * SHARD
    slow.reset()
    assert work.run(job(work, body, slow.path), input="").stdout == expected and slow.stats().total.bytes == 0


def test_a_copy_that_is_stuck_is_not_waited_for(work, mount, model):
    slow = mount(model, read=0.002)
    slow.break_reads("hang", process=ENGINE)
    with work.start(job(work, "show(torch.load(root + '/model.pt'))", slow.path)) as running:
        assert running.process.stdout.readline().strip().isdigit()
        slow.heal()
        assert "take too long to copy" in running.finish().summary["notes"][0]


def test_errors_and_warnings_are_as_without_gofetch(work, mount, model):
    body = """
        import traceback
        for load in torch.load, load_file:
            try:
                load(root + "/missing")
            except FileNotFoundError:
                traceback.print_exc(file=sys.stdout)
    """
    command = job(work, body, mount(model).path)
    assert work.run(command).stdout == work.plain(command).stdout != ""


@pytest.mark.full
def test_from_pretrained(work, mount, tmp_path):
    transformers = pytest.importorskip("transformers")
    settings = transformers.GPT2Config(n_layer=4, n_embd=512, n_head=4, vocab_size=1000)
    transformers.GPT2Model(settings).save_pretrained(tmp_path / "model", max_shard_size="30MB")
    size = sum(path.stat().st_size for path in backdate(tmp_path / "model").glob("*.safetensors"))
    body = """
        import transformers
        show(transformers.AutoModel.from_pretrained(root).state_dict())
    """
    slow, offline = mount(tmp_path / "model", read=0.002), {"env": {"HF_HUB_OFFLINE": "1"}}
    expected = work.plain(job(work, body, slow.source), **offline).stdout
    assert work.run(job(work, body, slow.path), **offline).stdout == expected
    total = slow.stats().total
    assert total.job_bytes < 100_000 and size <= total.bytes < 1.1 * size
