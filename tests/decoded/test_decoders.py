"""Whatever a program can see of decoding is the same with the cache: empty, full or damaged."""

import os
import random
import tarfile
import textwrap
import zipfile

import pytest
from decoding import AWAIT_ENGINE, KEEP, listing, pictures, stored, write_photos

from harness import GOFETCH, backdate

START = AWAIT_ENGINE + "from pictures import *\nfrom pathlib import Path\ncredited()\nROOT = Path(sys.argv[1])\n"
SEED = int(os.environ.get("GOFETCH_TEST_SEED", "0"))


def job(work, body, root):
    return work.script(START + textwrap.dedent(body), root, torch=False)


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    root = tmp_path_factory.mktemp("zoo")
    for form, mode in pictures.KINDS:
        for n in range(3):
            (root / f"{form}-{mode}-{n}.img").write_bytes(pictures.encode(form, mode, 10 * SEED + n, plain=n == 0))
    (root / "empty.img").write_bytes(b"")
    (root / "text.img").write_bytes(b"no image " * 500)
    with tarfile.open(root / "all.tar", "w") as tar, zipfile.ZipFile(root / "all.zip", "w") as archive:
        for path in root.glob("*.img"):
            tar.add(path, path.name)
            archive.write(path, path.name)
    return backdate(root)


def thrice(work, command):
    """Runs a job plainly, to fill the cache and from it. Returns the last two's counts."""
    expected = work.plain(command).stdout.splitlines()
    runs = [work.run(command, *KEEP) for _ in range(2)]
    for run in runs:
        assert run.stdout.splitlines() == expected != []
    return [run.summary["decoded"] for run in runs]


@pytest.mark.matrix
def test_pillow_gives_the_same_for_every_format_mode_and_way_of_opening(work, zoo):
    body = """
        draw = random.Random(0)
        for path in sorted(ROOT.glob("*.img")):
            ways = [(draw.choice(["path", "file", "memory", "tar", "zip"]), None, lenient) for lenient in (True, False)]
            if "JPEG-" in path.name:
                ways += [("file", draft, False) for draft in (("L", None), ("YCbCr", None), (None, (48, 48)))]
            for way in ways:
                print(path.name, way, outcome(through_pillow, path, *way))
    """
    first, second = thrice(work, job(work, body, zoo))
    assert second["hits"] > first["hits"] + len(pictures.KINDS)


def test_every_compressed_format_and_way_of_opening_is_answered_from_the_cache(work, zoo):
    body = """
        for path in sorted(ROOT.glob("*-0.img")):
            for how in "path", "file", "memory", "tar", "zip":
                with opened(path, "zip" if (path.name[:4], how) == ("TIFF", "tar") else how) as stream:  # Pillow cannot
                    print(look(Image.open(stream)))
    """
    _, second = thrice(work, job(work, body, zoo))
    assert (second["hits"], second["decodes"]) == (5 * sum(form != "BMP" for form, _ in pictures.KINDS), 0)


def test_opencv_gives_the_same_for_every_format_and_flag(work, zoo):
    body = """
        import cv2, pickle
        assert pickle.loads(pickle.dumps(cv2.imread)) is cv2.imread
        for path in [*sorted(ROOT.glob("*.img")), ROOT / "missing", ROOT]:
            unturned = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
            for flags in (), (cv2.IMREAD_UNCHANGED,), (cv2.IMREAD_REDUCED_GRAYSCALE_2,), (unturned,):
                # After an error OpenCV may return memory that it never wrote.
                if path.name.endswith("-0.img") or "JPEG-" in path.name or "PNG" in path.name or "-" not in path.name:
                    print(path.name, [outcome(through_opencv, path, name, *flags) for name in ("imread", "imdecode")])
        path = str(ROOT / "JPEG-RGB-0.img")
        for call in {"flags": 0}, {"flags": "0"}, {"name": path}, {"filename": Path(path)}:
            print(outcome(lambda: digest(cv2.imread(**{"filename": path, **call}))))
    """
    _, second = thrice(work, job(work, body, zoo))
    assert second["hits"] > 4 * len(pictures.KINDS)
    assert second["decodes"] <= second["hits"] // 20  # files under 1 kB are not looked for


@pytest.mark.matrix
@pytest.mark.full
def test_torchvision_gives_the_same_and_can_still_be_scripted(work, zoo):
    body = """
        import torch
        from torchvision import io as vision
        modes = vision.ImageReadMode
        for path in sorted(ROOT.glob("*.img")):
            form = path.name.partition("-")[0]
            if form in ("JPEG", "PNG", "text.img") or (form in ("GIF", "WEBP") and path.name.endswith("-0.img")):
                gray = modes.RGB if form == "WEBP" else modes.GRAY  # its C++ warns of that, which a hit would not
                for options in (), (modes.RGB,), (gray, True), (modes.UNCHANGED, True):
                    for name in "decode_image", "decode_jpeg":
                        print(path.name, outcome(through_torchvision, path, name, *options))
        data = vision.read_file(str(ROOT / "JPEG-RGB-0.img"))
        print(digest(torch.jit._script.script(vision.decode_jpeg)(data).contiguous().numpy()))
        print(len(torch.jit._trace.trace(vision.decode_image, data).graph.findAllNodes("image::decode_image")))
    """
    _, second = thrice(work, job(work, body, zoo))
    assert second["hits"] > 60
    assert second["decodes"] == 0


LOOK_AT_ALL = "for path in sorted(ROOT.iterdir()): print(look(Image.open(path)))"


def test_a_damaged_entry_is_decoded_afresh_and_replaced(work):
    command = job(work, LOOK_AT_ALL, write_photos(work.path / "data", 12))
    expected, draw = work.run(command, *KEEP).stdout, random.Random(SEED)
    entries = stored(work)
    whole = [entry.read_bytes() for entry in entries]

    def flipped(data, at):
        return data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :]

    damaged = [b"", whole[1][:40], whole[2][:-1], whole[3] + b"\0", bytes(len(whole[4])), whole[6]]
    damaged += [
        flipped(whole[6 + i], at) for i, at in enumerate([0, 30, 70, draw.randrange(100_000), len(whole[10]) - 1])
    ]
    for entry, data in zip(entries, damaged, strict=False):
        entry.chmod(0o600)
        entry.write_bytes(data)
        entry.chmod(0o1400)
    run = work.run(command, *KEEP)
    assert run.stdout == expected == work.plain(command).stdout
    assert [run.summary["decoded"][key] for key in ("damaged", "decodes", "hits")] == [11, 11, 1]
    assert work.run(command, *KEEP).summary["decoded"]["hits"] == 12
    work.plain([GOFETCH, "cache", "verify", "--cache-dir", work.cache])  # so Go's checksums agree with the job's


def test_a_file_with_new_contents_or_a_crafted_collision_is_not_answered_with_old_pixels(work):
    body = """
        import cv2, hashlib, struct
        out = io.BytesIO()
        noise("L", (80, 80), 0).save(out, "PPM")
        data = bytearray(out.getvalue())
        # Under the key's known seed, a word that cancels the seed's hides the next word from the hash.
        data[1024:1032] = struct.pack("<Q", -struct.unpack("<Q", hashlib.shake_128(b"").digest(8))[0] % 2**64)
        data[int(sys.argv[2])] ^= 1
        print(digest(cv2.imdecode(np.frombuffer(data, np.uint8), 0)))
    """
    command = job(work, body, work.path)
    for at, entries in (1032, 1), (1033, 1), (3000, 2):
        run = work.run([*command, at], *KEEP)
        assert run.stdout == work.plain([*command, at]).stdout
        assert (run.summary["decoded"]["hits"], len(stored(work))) == (0, entries)


def test_reading_only_a_size_reads_no_pixels(work):
    root = write_photos(work.path / "data", 4, (800, 600))
    work.run(job(work, LOOK_AT_ALL, root), *KEEP)
    body = """
        def so_far():
            return int(Path("/proc/self/io").read_text().split()[1])
        Image.preinit()
        before = so_far()
        sizes = {Image.open(path).size for path in ROOT.iterdir()}
        print(sizes, so_far() - before < sum(path.stat().st_size for path in ROOT.iterdir()))
    """
    run = work.run(job(work, body, root), *KEEP)
    assert (run.stdout, run.summary["decoded"]["hits"]) == ("{(800, 600)} True\n", 0)


def test_samples_are_listed_and_cleared_and_stay_within_the_budget(work):
    command = job(work, LOOK_AT_ALL, write_photos(work.path / "data", 24))
    assert work.run(command, *KEEP, "--cache-size", "2MB").stdout == work.plain(command).stdout
    [row] = listing(work)
    assert (row["samples"], row["files"]) == ("decoded", len(stored(work)))
    assert 1_000_000 < row["bytes"] <= 2_000_000
    assert "(decoded samples)" in work.plain([GOFETCH, "cache", "ls", "--cache-dir", work.cache]).stdout
    work.plain([GOFETCH, "cache", "clear", "--cache-dir", work.cache])
    assert [path.name for path in work.cache.rglob("*") if path.is_file() and len(path.name) > 8] == []


@pytest.mark.parametrize("flags", [("--cache-size", "0", *KEEP), ("--decoded-size", "0")])
def test_a_size_of_zero_keeps_and_uses_nothing(work, flags):
    root = write_photos(work.path / "data", 3)
    work.run(job(work, LOOK_AT_ALL, root), *KEEP)
    run = work.run(
        work.script(START.replace("credited()\n", "time.sleep(0.3)\n") + LOOK_AT_ALL, root, torch=False), *flags
    )
    assert (run.summary["decoded"]["hits"], run.summary["decoded"]["bytes"]) == (0, 0)


def test_threads_share_the_cache(work):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            print(list(pool.map(lambda path: look(Image.open(path)), sorted(ROOT.iterdir()) * 8)))
    """
    _, second = thrice(work, job(work, body, write_photos(work.path / "data", 8)))
    assert second["hits"] == 64


def test_the_job_goes_on_when_its_engine_is_killed_and_its_cache_deleted(work):
    root = write_photos(work.path / "data", 6)
    body = """
        import os, shutil, signal, subprocess, json
        def everything():
            print([look(Image.open(path)) for path in sorted(ROOT.iterdir())])
        everything()
        if len(sys.argv) > 2:
            status = [sys.argv[2], "status", "--json", "--cache-dir", sys.argv[3]]
            [engine] = json.loads(subprocess.check_output(status))
            os.kill(engine["pid"], signal.SIGKILL)
        everything()
        if len(sys.argv) > 2:
            shutil.rmtree(sys.argv[3], ignore_errors=True)
        everything()
    """
    command = job(work, body, root)
    assert work.run([*command, GOFETCH, work.cache], *KEEP).stdout == work.plain(command).stdout


def test_the_hooks_import_nothing_until_the_job_does(work):
    body = "import sys; print(sorted(m for m in sys.modules if m.startswith(('_gofetch', 'ctypes', 'numpy'))))"
    loaded = work.run(work.script(body, torch=False)).stdout
    assert loaded == "['_gofetch', '_gofetch._integrations', '_gofetch._runtime', '_gofetch._runtime.startup']\n"
