"""Objects are planned, cached and shared as files are, and never at a multiple of the store's load."""

import io
import random
import tarfile

import pytest

import valkey_server
from harness import Workspace
from warming import ask

pytestmark = pytest.mark.integration

PACED = """
from paced import *
import functools, hashlib, io, tempfile
def key(i):
    return f"set/{i:03d}.bin"
def digest(data):
    return hashlib.md5(data).hexdigest(), torch.rand(1)
def loader(get, size=96, **options):
    return DataLoader(Indexed(get, size), 4, shuffle=True, **options)
"""
BOTO = "import boto3\nclient = functools.cache(lambda pid: boto3.client('s3'))\nown = lambda: client(os.getpid())\n"
READERS = {
    "a client made in the first sample": BOTO
    + """
train(loader(lambda i: digest(own().get_object(Bucket="bucket", Key=key(i))["Body"].read()), num_workers=2))
""",
    "the resource API, made beforehand": """
import boto3
bucket = boto3.resource("s3").Bucket("bucket")
train(loader(lambda i: digest(bucket.Object(key(i)).get()["Body"].read())))
""",
    "download_file with a client from worker_init_fn": """
import boto3
def start(_):
    global client
    client = boto3.client("s3")
def get(i):
    with tempfile.TemporaryDirectory() as folder:
        client.download_file("bucket", key(i), folder + "/sample")
        return digest(open(folder + "/sample", "rb").read())
train(loader(get, num_workers=1, worker_init_fn=start))
""",
    "ranges of one object": BOTO
    + """
def get(i):
    wanted = f"bytes={i * 100_000}-{i * 100_000 + 2999}"
    return digest(own().get_object(Bucket="bucket", Key="pack", Range=wanted)["Body"].read())
train(loader(get))
""",
    "ranges that follow each other, by an index that each worker reads": BOTO
    + """
def start(_):
    global step
    step = own().head_object(Bucket="bucket", Key=key(0))["ContentLength"]
def get(i):
    wanted = f"bytes={i * step}-{(i + 1) * step - 1}"
    return digest(own().get_object(Bucket="bucket", Key="pack", Range=wanted)["Body"].read())
train(DataLoader(Indexed(get, 96), 4, num_workers=1, worker_init_fn=start))
""",
    "cat_file in workers": """
import s3fs
train(loader(lambda i: digest(s3fs.S3FileSystem().cat_file("bucket/" + key(i))), num_workers=2))
""",
    "a file system made beforehand, and two objects to a sample": """
import s3fs
fs = s3fs.S3FileSystem()
def get(i):
    with fs.open("bucket/" + key(i)) as one:
        return digest(one.read() + fs.cat_file("bucket/" + key(i + 48)))
train(loader(get, 48))
""",
    "fsspec.open in spawned workers": """
class Objects(Dataset):
    def __len__(self):
        return 96
    def __getitem__(self, i):
        import fsspec
        with fsspec.open("s3://bucket/" + key(i)) as file:
            return digest(file.read())
if __name__ == "__main__":
    train(DataLoader(Objects(), 4, shuffle=True, num_workers=1, multiprocessing_context="spawn"))
""",
}
QUICK = "a client made in the first sample"


@pytest.mark.parametrize("reader", [pytest.param(r, marks=() if r == QUICK else pytest.mark.full) for r in READERS])
def test_a_loaders_objects_are_fetched_ahead(compare, store, reader):
    store.put("pack", random.Random(1).randbytes(9_600_000))
    run = compare(PACED + READERS[reader])
    assert (
        run.summary["planned"] >= 88 and run.summary["hits"] >= 70 and run.summary["late"] + run.summary["misses"] <= 26
    )
    assert store.bytes_sent < 1.3 * run.plain_bytes


@pytest.mark.full
@pytest.mark.parametrize("provider", ["container", "process"])
def test_a_role_with_keys_for_each_worker(compare, store, work, provider):
    """The scout can get no keys, and plans all the same."""
    env = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    if provider == "container":
        env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = store.url + "/role"
    else:
        keys = '"AccessKeyId": "other-key-0", "SecretAccessKey": "other-secret-0", "SessionToken": "$$"'
        (work.path / "keys").write_text(
            f'cat <<END\n{{"Version": 1, {keys}, "Expiration": "2099-01-01T00:00:00Z"}}\nEND'
        )
        (work.path / "config").write_text(f"[default]\ncredential_process = sh {work.path}/keys\n")
        env["AWS_CONFIG_FILE"] = str(work.path / "config")
    assert compare(PACED + READERS[QUICK], env=env).summary["hits"] >= 70
    assert {request.key_id for request in store.requests} == {"other-key-0"}


@pytest.mark.full
@pytest.mark.parametrize("size", [60_000, 900_000])
def test_a_cache_smaller_than_the_data(compare, store, size):
    for i in range(96):
        store.put(f"set/{i:03d}.bin", random.Random(i).randbytes(size))
    script = READERS[QUICK].replace("num_workers=2)", "num_workers=1), epochs=2, every=1")
    run = compare(PACED + script, "--cache-size", 48 * size)
    assert run.summary["hits"] >= 130 and store.bytes_sent < 1.1 * run.plain_bytes


@pytest.mark.full
def test_tar_shards_through_fsspec(compare, store):
    draw = random.Random(2)
    for shard in range(12):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for member in (tarfile.TarInfo(f"{shard}-{n}") for n in range(8)):
                member.size = 100_000
                archive.addfile(member, io.BytesIO(draw.randbytes(member.size)))
        store.put(f"shards/{shard:02d}.tar", packed.getvalue())
    script = """
import fsspec, tarfile
class Shards(IterableDataset):
    def __iter__(self):
        for shard in random.sample(range(12), 12):
            url = f"s3://bucket/shards/{shard:02d}.tar"
            with fsspec.open(url) as file, tarfile.open(fileobj=file, mode="r|") as tar:
                for member in tar:
                    yield digest(tar.extractfile(member).read())
train(DataLoader(Shards(), 4), every=2)
"""
    run = compare(PACED + script)
    assert run.summary["opens"] == 12 and run.summary["hits"] >= 9 and store.bytes_sent < 1.2 * run.plain_bytes


LISTED = """
import boto3, hashlib, time
client = boto3.client("s3")
for entry in client.list_objects_v2(Bucket="bucket", Prefix="set/")["Contents"]:
    print(hashlib.md5(client.get_object(Bucket="bucket", Key=entry["Key"])["Body"].read()).hexdigest())
    time.sleep(PAUSE)
"""


@pytest.mark.full
def test_a_loop_in_listing_order_is_predicted(compare, store):
    store.put("set/000.bin", b"first")
    assert compare("PAUSE = 0.03" + LISTED).summary["hits"] > 48


@pytest.mark.full
def test_a_later_run_and_warm_read_nothing_again(compare, store, work):
    assert ask(work, "warm", "s3://bucket/set/0[0-4]*", env=store.env)["fetched"]["files"] == 50
    assert compare("PAUSE = 0" + LISTED).summary["files_fetched"] == 46
    run = compare("PAUSE = 0" + LISTED)
    assert run.summary["hits"] == 96 and sum(request.sent for request in store.gets(True)) < 100


@pytest.mark.full
@pytest.mark.skipif(not valkey_server.FLAVOUR, reason="this needs valkey-server or redis-server on PATH")
def test_two_nodes_share_what_they_may_read(store, tmp_path):
    def node(name, **env):
        (tmp_path / name).mkdir()
        work = Workspace(tmp_path / name)
        store.requests.clear()
        command = work.script("PAUSE = 0" + LISTED, torch=False)
        return work.run(command, "--shared", server.url, env=store.env | env, check=False)

    store.allows = lambda request: request.key_id != "other-key-0" or not request.key
    with valkey_server.Server(tmp_path) as server:
        first, second = node("first"), node("second")
        assert first.stdout == second.stdout and second.summary["shared"]["hits"] >= 90
        refused = node("third", AWS_ACCESS_KEY_ID="other-key-0", AWS_SECRET_ACCESS_KEY="other-secret-0")
        assert refused.stdout == "" and "AccessDenied" in refused.stderr


def test_an_unforeseen_read_costs_one_request(compare, store):
    compare("""
    import boto3, random
    client = boto3.client("s3")
    for i in random.Random(0).sample(range(96), 12):
        print(len(client.get_object(Bucket="bucket", Key=f"set/{i:03d}.bin")["Body"].read()))
    """)
    assert [request.method for request in store.requests if request.key] == ["GET"] * 12


def test_objects_that_are_read_as_ranges_of_their_listed_sizes_are_copied(compare, store):
    compare("""
    import boto3, random
    client = boto3.client("s3")
    for entry in random.Random(0).sample(client.list_objects_v2(Bucket="bucket")["Contents"], 12):
        print(client.get_object(Bucket="bucket", Key=entry["Key"], Range=f"bytes=0-{entry['Size'] - 1}")["Body"].read())
    """)
    assert store.gets(False) == []


@pytest.mark.full
def test_missing_objects_are_seldom_asked_for_twice(compare, store):
    store.delay = 0.003
    compare("""
    import boto3, contextlib
    client = boto3.client("s3")
    for i in range(64):
        with contextlib.suppress(client.exceptions.NoSuchKey):
            client.get_object(Bucket="bucket", Key=f"set/{i * 7919 % 1000}.txt")
    print("done")
    """)
    assert len(store.requests) <= 64 + 8


PEEKS = {
    "ranges": 'client.get_object(Bucket="bucket", Key=key, Range="bytes=100-199")["Body"].read()',
    "the start of a body": 'client.get_object(Bucket="bucket", Key=key)["Body"].read(100)',
    "seeks": 's3fs.S3FileSystem().open("bucket/" + key, block_size=100).read(100)',
}


@pytest.mark.full
@pytest.mark.parametrize("peek", PEEKS)
def test_large_objects_that_are_read_in_part_get_no_copies(compare, store, peek):
    for i in range(24):
        store.put(f"large/{i:02d}", bytes([i]) * 3_000_000)
    run = compare(f"""
    import boto3, s3fs
    client = boto3.client("s3")
    for key in (f"large/{{i * 7 % 24:02d}}" for i in range(24)):
        print({PEEKS[peek]})
    """)
    assert run.summary["files_fetched"] <= 6


@pytest.mark.full
def test_a_download_in_ranges_is_one_read_of_the_whole(compare, store):
    for i in range(3):
        store.put(f"large/{i}", random.Random(i).randbytes(30_000_000))
    run = compare("""
    import boto3, hashlib
    client = boto3.client("s3")
    for key in "large/2", "large/0", "large/1", "large/0":
        client.download_file("bucket", key, "out")
        print(hashlib.md5(open("out", "rb").read()).hexdigest())
    """)
    assert run.summary["opens"] == 4 and run.summary["hits"] == 1 and store.bytes_sent < run.plain_bytes


@pytest.mark.full
def test_with_no_cache_the_engine_makes_no_request(compare, store):
    compare(PACED + READERS[QUICK], "--cache-size", "0")
    assert not any(request.by_engine for request in store.requests)
