"""Who is served a copy, where keys may appear, and what becomes of writes and of a dead engine."""

import os
import signal
import ssl
import subprocess

import pytest
from gateway import OTHER_KEYS, gateway

from harness import environment, wait_until
from s3_server import KEY, SECRET

pytestmark = pytest.mark.integration

READ = """
import boto3, botocore, botocore.config, hashlib, os, sys
def read(client, key="set/001.bin", **more):
    try:
        return hashlib.md5(client.get_object(Bucket="bucket", Key=key, **more)["Body"].read()).hexdigest()
    except botocore.exceptions.ClientError as error:
        return error.response["Error"]["Code"]
def other(n, **more):
    keys = {"aws_access_key_id": f"other-key-{n}", "aws_secret_access_key": "other-" + f"secret-{n}", **more}
    return boto3.client("s3", **keys)
"""


def test_a_copy_is_served_only_to_clients_that_the_store_allows(compare, store):
    store.allows = lambda request: request.key_id != "other-key-1"
    script = """
anonymous = boto3.client("s3", config=botocore.config.Config(signature_version=botocore.UNSIGNED))
clients = [boto3.client("s3"), other(0), other(1), other(0, aws_secret_access_key="wrong"), anonymous]
for _ in range(2):
    print(*map(read, clients))
"""
    for _ in range(2):  # the second time, the cache has the copy from the start
        run = compare(READ + script)
        assert run.stdout.split()[2:5] == ["AccessDenied", "SignatureDoesNotMatch", "AccessDenied"]
        assert run.summary["hits"] + run.summary["late"] == 4
        assert {r.key_id for r in store.requests if r.by_engine and r.status < 300} == {KEY, "other-key-0"}


@pytest.mark.full
def test_a_client_that_may_only_look_gets_no_copy(compare, store):
    """As with an object under a KMS key that the client may not use."""
    store.allows = lambda r: r.key_id == KEY or r.method == "HEAD" or r.key == "set/002.bin"
    store.extra_header = lambda r: [("x-amz-server-side-encryption", "aws:kms")] * (r.key == "set/003.bin")
    script = """
for key in "set/001.bin", "set/002.bin", "set/003.bin", "set/004.bin":
    print(read(boto3.client("s3"), key), read(other(0), key))
"""
    assert compare(READ + script).stdout.split().count("AccessDenied") == 3


@pytest.mark.full
def test_anonymous_clients_and_requester_pays(compare, store):
    store.public, store.allows = True, lambda request: not request.key_id or "x-amz-request-payer" in request.header
    script = """
anonymous = boto3.client("s3", config=botocore.config.Config(signature_version=botocore.UNSIGNED))
for _ in range(2):
    print(read(anonymous), read(other(0), RequestPayer="requester"), read(other(0)))
"""
    assert compare(READ + script).stdout.split()[2] == "AccessDenied" and store.gets(False) == []


@pytest.mark.full
def test_two_endpoints_with_one_bucket_name(compare, store, tmp_path):
    with gateway(tmp_path / "second") as second:
        second.put("set/001.bin", bytes(3001))
        run = compare(READ + f"for url in [None, {second.url!r}] * 3: print(read(other(0, endpoint_url=url)))")
        assert len(set(run.stdout.split())) == 2 and second.gets(True) and store.gets(True)


def test_renewed_keys_are_lent_and_checked_again(compare, store):
    store.allows = lambda request: request.key_id != "other-key-2"
    script = """
import botocore.credentials, botocore.session
number = 0
def renew():
    keys = {"access_key": f"other-key-{number}", "secret_key": f"other-secret-{number}", "token": f"token-{number}"}
    return {**keys, "expiry_time": "2099-01-01T00:00:00Z"}
session = botocore.session.get_session()
session._credentials = keys = botocore.credentials.RefreshableCredentials.create_from_metadata(renew(), renew, "own")
client = session.create_client("s3")
for number in range(3):
    keys._protected_refresh(True)
    print(read(client), read(client, f"set/01{number}.bin"))
"""
    assert compare(READ + script).stdout.split()[4:] == ["AccessDenied"] * 2 and store.gets(False) == []
    used = [(r.key, r.key_id, r.header["x-amz-security-token"]) for r in store.gets(True, "set/01")]
    assert used == [("set/010.bin", "other-key-0", "token-0"), ("set/011.bin", "other-key-1", "token-1")]


@pytest.mark.full
def test_processes_that_renew_to_different_rights(compare, store):
    store.allows = lambda request: request.key_id != "other-key-2"
    script = """
import botocore.credentials, botocore.session, multiprocessing
def renew(number=0):
    keys = {"access_key": f"other-key-{number}", "secret_key": f"other-secret-{number}", "token": "token"}
    return {**keys, "expiry_time": "2099-01-01T00:00:00Z"}
session = botocore.session.get_session()
session._credentials = keys = botocore.credentials.RefreshableCredentials.create_from_metadata(renew(), renew, "own")
def read_as(number):
    keys._refresh_using = lambda: renew(number)
    keys._protected_refresh(True)
    return read(session.create_client("s3"))
read_as(0)
with multiprocessing.get_context("fork").Pool(1) as child:
    print(child.apply(read_as, [2]), len(read_as(1)), child.apply(read_as, [2]))
"""
    assert compare(READ + script).stdout == "AccessDenied 32 AccessDenied\n"


@pytest.mark.full
def test_a_token_file_gets_no_copy(work, store, mount, tmp_path):
    (home := tmp_path / "home").mkdir()
    for name in "token", "data.bin":
        (home / name).write_text(f"the-{name.removesuffix('.bin')}-itself")
        os.utime(home / name, (0, 0))
    script = """
from paced import *
def get(i):
    botocore.utils.FileWebIdentityTokenLoader(sys.argv[1] + "/token")()
    return open(sys.argv[1] + "/data.bin").read()
train(DataLoader(Indexed(get, 4), 4))
"""
    work.run(work.script(READ + script, mount(home).path), env=store.env)
    stored = b"".join(path.read_bytes() for path in work.cache.rglob("*") if path.is_file())
    assert b"the-data-itself" in stored and b"the-token-itself" not in stored


@pytest.mark.full
def test_tls_is_verified_as_the_client_verifies_it(work, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", "/CN=store", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    script = """
for verify in "certificate.pem", False, True:
    client = other(0, verify=verify, config=botocore.config.Config(retries={"max_attempts": 0}))
    try:
        print(client.get_object(Bucket="bucket", Key="one")["Metadata"]["sPelled"])
    except botocore.exceptions.SSLError:
        print("distrusted")
"""
    with gateway(tmp_path / "store", context) as store:
        store.put("one", b"1")
        store.extra_header = lambda _: [("x-amz-meta-sPelled", "so")]
        assert work.run(work.script(READ + script, torch=False), env=store.env).stdout == "so\nso\ndistrusted\n"
        assert store.gets(False) == []


@pytest.mark.full
def test_no_key_is_stored_or_logged(work, store, mount, tmp_path):
    """The keys are in a file on slow storage, which a worker reads in its first sample."""
    (home := tmp_path / "home").mkdir()
    secrets = [b"other-key-0", OTHER_KEYS["other-key-0"].encode(), b"a-session-token"]
    names = [b"aws_access_key_id", b"aws_secret_access_key", b"aws_session_token"]
    (home / "keys").write_bytes(
        b"\n".join([b"[default]", *(b"%s = %s" % pair for pair in zip(names, secrets, strict=True))])
    )
    os.utime(home / "keys", (0, 0))
    env = {name: value for name, value in store.env.items() if value not in (KEY, SECRET)}
    env |= {"AWS_SHARED_CREDENTIALS_FILE": str(mount(home).path / "keys"), "GOFETCH_LOG": str(work.path / "log")}
    store.allows = lambda request: request.key != "set/007.bin"
    script = """
class Objects(Dataset):
    client = None
    def __len__(self):
        return 32
    def __getitem__(self, i):
        self.client = self.client or boto3.client("s3")
        return read(self.client, f"set/{i:03d}.bin")
train(DataLoader(Objects(), 4, num_workers=2))
open("board", "wb").write(open(os.environ["GOFETCH_BOARD"].partition(":")[2], "rb").read())
"""
    run = work.run(work.script(READ + script), "--traces", work.path / "traces.db", env=env)
    assert run.summary["files_fetched"] == 31 and (work.path / "traces.db").exists()
    written = [path for path in work.path.iterdir() if path.is_file() and path.suffix != ".py"]
    for text in [run.stderr.encode(), *(p.read_bytes() for p in [*written, *work.cache.rglob("*")] if p.is_file())]:
        assert not any(secret in text for secret in secrets)


WRITES = {
    "put": 'client.put_object(Bucket="bucket", Key=key, Body=b"new")',
    "upload": 'client.upload_fileobj(io.BytesIO(b"new"), "bucket", key)',
    "copy": 'client.copy_object(Bucket="bucket", Key=key, CopySource="bucket/set/050.bin")',
    "delete": 'client.delete_object(Bucket="bucket", Key=key)',
    "delete many": 'client.delete_objects(Bucket="bucket", Delete={"Objects": [{"Key": key}]})',
    "other keys": 'other(0).put_object(Bucket="bucket", Key=key, Body=b"new")',
    "s3fs": 's3fs.S3FileSystem().pipe_file("bucket/" + key, b"new")',
    "child": """subprocess.run([sys.executable, "-c",
        f"import boto3; boto3.client('s3').put_object(Bucket='bucket', Key='{key}', Body=b'new')"], check=True)""",
    # Only the signing can be seen, so the bytes come by another way.
    "signed form": """client.generate_presigned_post("bucket", key)
urllib.request.urlopen(urllib.request.Request(
    f"{client.meta.endpoint_url}/bucket/{key}", b"new", {"Content-Type": "a/b"}, method="PUT"))""",
    # rclone takes no signed URL for a PUT, so it is sent as an anonymous one.
    "signed URL": """url = client.generate_presigned_url("put_object", {"Bucket": "bucket", "Key": key})
urllib.request.urlopen(urllib.request.Request(url.partition("?")[0], b"new", {"Content-Type": "a/b"}, method="PUT"))""",
}


def test_the_jobs_own_writes_are_seen_at_once(work, store):
    script = """
import io, s3fs, subprocess, urllib.request
client = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
for number, write in enumerate(sys.argv[1:]):
    key = f"set/{number:03d}.bin"
    before = read(client, key), read(client, key)
    exec(write)
    print(before[0] == before[1] != read(client, key))
"""
    store.public, env = True, store.env | {"AWS_REQUEST_CHECKSUM_CALCULATION": "when_required"}
    run = work.run(work.script(READ + script, *WRITES.values(), torch=False), "--revalidate", "1h", env=env)
    assert dict(zip(WRITES, run.stdout.split(), strict=True)) == dict.fromkeys(WRITES, "True")
    assert run.summary["hits"] + run.summary["late"] == 2 * len(WRITES)


@pytest.mark.full
@pytest.mark.parametrize(("age", "flags"), [(60, []), (2 * 86400, ["--revalidate", "0"])])
def test_another_writer_is_seen(work, store, age, flags):
    """An object that is young is checked at each read, and with --revalidate 0 so is any."""
    store.put("state", b"one", age)
    script = """
    import boto3
    client = boto3.client("s3")
    for _ in range(3):
        try:
            print(*(client.get_object(Bucket="bucket", Key="state")["Body"].read() for _ in range(2)), flush=True)
        except client.exceptions.NoSuchKey:
            print("gone", flush=True)
        input()
    """
    with work.start(work.script(script, torch=False), *flags, env=environment(**store.env)) as job:
        job.expect("b'one' b'one'")
        store.put("state", b"two", age - 1)
        job.resume()
        job.expect("b'two' b'two'")
        (store.folder / "state").unlink()
        job.resume()
        job.expect("gone")
        job.resume()
        assert job.finish().summary["hits"] >= 1


@pytest.mark.full
@pytest.mark.parametrize("size", [1_500_000, 3_500_000])
def test_blocks_of_two_versions_are_not_joined(work, store, size):
    """s3fs divides a download by the size in a listing, and names no ETag."""
    store.put("large/one", b"a" * 2_500_000)
    script = """
    import s3fs
    fs = s3fs.S3FileSystem()
    print(len(fs.cat_file("bucket/large/one")), flush=True)
    input()
    (listed,) = fs.ls("bucket/large", detail=True)
    blocks = [fs.cat_file("bucket/large/one", start=at, end=at + 500_000) for at in range(0, listed["size"], 500_000)]
    print(b"".join(blocks).count(b"b"))
    """
    with work.start(work.script(script, torch=False), "--revalidate", "1h", env=environment(**store.env)) as job:
        job.expect("2500000")
        store.put("large/one", b"b" * size)
        job.resume()
        run = job.finish()
    assert run.stdout.split()[-1] == str(size) and run.summary["files_fetched"] >= 1


@pytest.mark.full
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_goes_on_without_its_engine(work, store, sent):
    """A successor gets the keys again, and may give the first name to another client."""
    store.allows = lambda request: request.key_id != "other-key-1"
    script = """
allowed = other(0)
first = read(allowed)
print("ready", flush=True)
input()
print(read(other(1)), read(allowed) == first, len(read(allowed, "set/002.bin")), read(other(1)))
"""
    with work.start(work.script(READ + script, torch=False), env=environment(**store.env)) as job:
        job.expect("ready")
        (old,) = work.engines()
        os.kill(old["pid"], sent)
        if sent == signal.SIGKILL:
            wait_until(lambda: [new for new in work.engines() if new["pid"] != old["pid"]])
        job.resume()
        assert job.finish().stdout == "AccessDenied True 32 AccessDenied\n"
    assert sent == signal.SIGSTOP or store.gets(False) == []
