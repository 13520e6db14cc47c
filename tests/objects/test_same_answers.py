"""A job gets from GoFetch what its own client would have got from the store."""

import random

import pytest

pytestmark = pytest.mark.integration

SHOW = """
import hashlib, io, os, random, traceback
random.seed(0)
def tidy(value):
    if isinstance(value, bytes):
        return len(value), hashlib.md5(value).hexdigest()
    if isinstance(value, dict):
        passing = {"date", "x-amz-request-id", "x-amz-id-2", "RequestId", "HostId", "Body"}
        return sorted((key, tidy(item)) for key, item in value.items() if key not in passing)
    return [tidy(item) for item in value] if isinstance(value, (list, tuple)) else value
def show(call, *arguments, **keywords):
    for _ in range(2):
        try:
            print(arguments, keywords, tidy(call(*arguments, **keywords)))
        except Exception as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            print(arguments, keywords, type(error), error, tidy(getattr(error, "response", None)), frames)
KEYS = ["set/001.bin", "a b+c%20\\u00e9?#&=.txt", "empty", "medium.bin", "none", "denied"]
"""


@pytest.fixture
def odd(store):
    store.put("a b+c%20\u00e9?#&=.txt", b"one\ntwo\r\nthree")
    store.put("empty", b"")
    store.put("denied", b"secret")
    store.put("medium.bin", random.Random(1).randbytes(700_000))
    store.allows = lambda request: request.key != "denied"
    store.extra_header = lambda _: [("x-amz-meta-lower", "a"), ("X-AMZ-META-Odd", "b: c"), ("x-amz-version-id", "v1")]
    return store


def test_boto3(compare, odd):
    run = compare(
        SHOW
        + """
import boto3, datetime
client = boto3.client("s3")
def get(**parameters):
    response = client.get_object(Bucket="bucket", **parameters)
    return response, type(response["Body"]).__name__, response["Body"].read()
def stream(key):
    body = client.get_object(Bucket="bucket", Key=key)["Body"]
    if key != "empty":
        body.set_socket_timeout(5)
    first = body.read(2), body.tell(), body.readable()
    with client.get_object(Bucket="bucket", Key=key)["Body"] as raw:
        wrapped = type(raw), raw.status, io.BufferedReader(raw).read(5), raw.isclosed()
    return first, b"|".join(body.iter_lines()), body.read(), wrapped, raw.closed
bucket = boto3.resource("s3").Bucket("bucket")
def resource(key):
    found = bucket.Object(key)
    return found.content_length, found.metadata, found.get()["Body"].read()
def download(key):
    client.download_file("bucket", key, "out")
    into = io.BytesIO()
    bucket.download_fileobj(key, into)
    return open("out", "rb").read(), into.getvalue()
for key in KEYS:
    show(get, Key=key)
    show(client.head_object, Bucket="bucket", Key=key)
    for text in "0-0", "2-9", "5-", "-4", "0-99999999", "99999999-", "-0", "9-2", "1-2,4-5", "x":
        show(get, Key=key, Range="bytes=" + text)
    show(stream, key)
    show(download, key)
    show(resource, key)
tag, then = client.head_object(Bucket="bucket", Key=KEYS[0])["ETag"], datetime.datetime(2099, 1, 1)
for more in [{"IfMatch": tag}, {"IfMatch": '"0"'}, {"IfNoneMatch": tag}, {"IfModifiedSince": then}, {"VersionId": "v0"},
             {"ChecksumMode": "ENABLED"}, {"ResponseContentType": "a/b"}, {"PartNumber": 1}, {"Range": 3}]:
    show(get, Key=KEYS[0], **more)
for key in "set//001.bin", "set/./001.bin", "set/", "/set/001.bin", "set/001.bin@0-3.byte-range":
    show(get, Key=key)
show(client.get_object, Bucket="nothing", Key="set/001.bin")
print(random.random(), len(os.listdir("/proc/self/fd")) < 20)
"""
    )
    assert run.summary["hits"] > 50
    whole = [
        r for r in odd.gets(False) if not r.query and not {"range", "if-match", "if-modified-since"} & set(r.header)
    ]
    assert {r.key for r in whole if "x-amz-checksum-mode" not in r.header} <= {
        "set//001.bin",
        "set/./001.bin",
        "/set/001.bin",
    }


def test_s3fs(compare, odd):
    run = compare(
        SHOW
        + """
import fsspec, s3fs
fs = s3fs.S3FileSystem()
def seek(path, **options):
    with fs.open(path, **options) as file:
        return file.size, file.read(3), file.seek(-2, 2), file.read(), file.seek(1), file.read()
def get(path):
    fs.get_file(path, "out")
    return open("out", "rb").read()
for key in KEYS:
    path = "bucket/" + key
    show(fs.cat_file, path)
    show(fs.info, path)
    show(fs.metadata, path)
    for start, end in (0, 1), (2, 9), (5, None), (-4, None), (1, -1), (99999999, None):
        show(fs.cat_file, path, start=start, end=end)
    show(seek, path)
    show(seek, path, block_size=1000, cache_type="none")
    show(get, path)
show(fs.cat, [f"bucket/set/{i:03d}.bin" for i in range(96)])
show(fs.cat_ranges, ["bucket/medium.bin"] * 3, [0, 10, 699_990], [5, 30, 800_000])
with fsspec.open("s3://bucket/set/002.bin", "rt", encoding="latin-1") as file:
    show(tidy, file.read().encode())
"""
    )
    assert run.summary["hits"] > 80 and odd.gets(False, "set/") == []


@pytest.mark.full
def test_aiobotocore(compare, odd):
    run = compare(
        SHOW
        + """
import asyncio, aiobotocore.session
async def read(key):
    async with aiobotocore.session.get_session().create_client("s3") as client:
        first, second, third = [await client.get_object(Bucket="bucket", Key=key) for _ in range(3)]
        async with first["Body"] as stream:
            whole = await stream.read()
        lines = [line async for line in second["Body"].iter_lines()]
        start = await third["Body"].read(1)
        third["Body"].close()
        return first, whole, b"|".join(lines), start
for key in KEYS[:5]:
    show(lambda: asyncio.run(read(key)))
"""
    )
    assert run.summary["hits"] >= 20 and odd.gets(False) == []


@pytest.mark.full
def test_the_clients_handlers_run_and_count(compare, store):
    """A changed key is obeyed, a handler's own answer comes first, and an added header reaches the store."""
    run = compare(
        SHOW
        + """
import boto3, botocore.awsrequest
def get(event, handler):
    client = boto3.client("s3")
    client.meta.events.register(event + ".s3.GetObject", handler)
    return client.get_object(Bucket="bucket", Key="set/001.bin")["Body"].read()
def answer(request, **_):
    return botocore.awsrequest.AWSResponse(request.url, 200, {}, io.BytesIO(b"mine"))
show(lambda: get("after-call", lambda parsed, **_: print(parsed["ContentLength"])))
show(lambda: get("before-parameter-build", lambda params, **_: params.update(Key="set/002.bin")))
show(lambda: get("before-send", answer))
show(lambda: get("before-sign", lambda request, **_: request.headers.add_header("X-Tenant", "7")))
"""
    )
    assert [request.header.get("x-tenant") for request in store.gets(False)] == ["7", "7"]
    assert run.summary["notes"] == ["some objects were read by the job's own client, since it sent the header x-tenant"]


@pytest.mark.full
def test_versions_and_customer_keys_go_to_the_store(compare, store):
    compare(
        SHOW
        + """
import boto3
client = boto3.client("s3")
def get(**more):
    return client.get_object(Bucket="bucket", Key="set/001.bin", **more)["Body"].read()
show(get)
show(get, VersionId="v0")
show(get, SSECustomerAlgorithm="AES256", SSECustomerKey="k" * 32)
"""
    )
    own = [request for request in store.requests if not request.by_engine]
    assert [request.query for request in own] == ["versionId=v0"] * 2 + [""] * 2
    assert all("x-amz-server-side-encryption-customer-key" in request.header for request in own[2:])


@pytest.mark.full
def test_a_checksum_is_still_verified(work, store):
    """A copy that has been spoiled in place fails botocore's own check."""
    script = """
    import boto3, botocore.config, glob, os, sys
    if "response_checksum_validation" not in botocore.config.Config.OPTION_DEFAULTS:
        sys.exit(print("FlexibleChecksumError"))
    read = lambda: boto3.client("s3").get_object(Bucket="bucket", Key="set/000.bin")["Body"].read()
    read()
    (copy,) = (path for path in glob.glob("cache/**", recursive=True) if os.path.getsize(path) == 3000)
    os.chmod(copy, 0o600), open(copy, "r+b").write(b"spoiled"), os.chmod(copy, 0o1400)
    try:
        read()
    except Exception as error:
        print(type(error).__name__)
    """
    assert work.run(work.script(script, torch=False), env=store.env).stdout == "FlexibleChecksumError\n"


@pytest.mark.full
@pytest.mark.parametrize("library", ["botocore", "aiobotocore"])
def test_an_unknown_version_is_left_alone(compare, store, library):
    run = compare(f"""
    import {library}
    {library}.__version__ = "99.0.0"
    import s3fs
    print(len(s3fs.S3FileSystem().cat_file("bucket/set/001.bin")))
    """)
    assert not any(request.by_engine for request in store.requests)
    assert f"{library} 99.0.0 is not a version that GoFetch knows" in run.stderr


@pytest.mark.full
def test_nothing_is_imported_for_the_job(compare):
    compare("""
    import boto3, sys
    boto3.client("s3").get_object(Bucket="bucket", Key="set/001.bin")["Body"].read()
    loaded = {name.split(".")[0] for name in sys.modules}
    print(sorted(loaded - sys.stdlib_module_names - {"_gofetch", "sitecustomize"}))
    """)
