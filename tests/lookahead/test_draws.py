"""Samples that draw at random what they read are planned by their workers' own scouts."""

import random
import sys
import textwrap
import wave

import pytest
from corpus import ROW

from harness import backdate

SMALL_CACHE = "--cache-size", 128 * 4096
START = """
FILES = blobs("samples").files

def read(path):
    return np.fromfile(path, np.uint8)[:16]
"""
PARTNERS = {
    "random": "random.randrange(1000)",
    "numpy": "np.random.randint(1000)",
    "torch": "int(torch.randint(1000, ()))",
}


def run(jobs, body, *flags):
    return jobs.compare(START + textwrap.dedent(body), *(flags or SMALL_CACHE)).summary


def assert_planned(summary, opens):
    assert summary["opens"] >= opens
    assert summary["hits"] >= 0.75 * summary["opens"], summary["notes"]
    assert not any("could not be known" in note for note in summary["notes"])


@pytest.mark.matrix
def test_partners_from_each_generator_in_two_workers(far_jobs):
    body = f"""
        def get(i):
            return np.stack([read(FILES[p]) for p in (i, {", ".join(PARTNERS.values())})])

        train(DataLoader(Indexed(get, 1000), 2, shuffle=True, num_workers=2), steps=48, every=2)
    """
    assert_planned(run(far_jobs, body), 48 * 8)


def test_a_random_start_in_a_folder_of_frames_with_a_loop_that_draws_too(far_jobs):
    body = """
        def get(i):
            start = np.random.randint(14)
            return np.stack([read(f"{ROOT}/clips/{i % 50:02d}/frame_{start + 2 * k:03d}.bin") for k in range(3)])

        train(DataLoader(Indexed(get, 400), 2, shuffle=True), steps=40, every=2)
    """
    assert_planned(run(far_jobs, body), 40 * 6)


@pytest.mark.full
def test_the_datasets_own_generator_and_state_in_persistent_workers(far_jobs):
    body = """
        class Triplets(Dataset):
            def __init__(self):
                self.draw, self.last = np.random.default_rng(3), 0

            def __len__(self):
                return 64

            def __getitem__(self, i):
                self.last = (self.last + self.draw.integers(1000)) % 1000
                return np.stack([read(FILES[p]) for p in (i, self.last, self.draw.integers(1000))])

        train(DataLoader(Triplets(), 2, shuffle=True, num_workers=1, persistent_workers=True), epochs=3, every=1)
    """
    assert_planned(run(far_jobs, body), 3 * 64 * 3)


@pytest.mark.full
def test_spawned_workers_and_a_collate_function_that_draws(far_jobs):
    body = """
        def get(i):
            return read(FILES[i]) + read(random.choice(FILES))

        def mix(samples):
            return np.stack(random.sample(samples, len(samples)))

        if __name__ == "__main__":
            options = dict(num_workers=1, collate_fn=mix, multiprocessing_context="spawn")
            train(DataLoader(Indexed(get, 1000), 4, shuffle=True, **options), steps=48, every=1)
    """
    assert_planned(far_jobs.compare(START + textwrap.dedent(body), *SMALL_CACHE, python=[sys.executable]).summary, 384)


@pytest.mark.full
def test_a_partner_that_is_drawn_only_now_and_then_is_noticed_from_the_misses(far_jobs):
    body = """
        def get(i):
            return read(FILES[i]) + sum(read(random.choice(FILES)) for _ in range(4) if i % 100 > 80)

        train(DataLoader(Indexed(get, 1000), 8, shuffle=True, num_workers=1), every=1)
    """
    summary = run(far_jobs, body)
    assert summary["hits"] >= 0.8 * summary["opens"] >= 0.8 * 1700  # the sampler's plan alone gives 0.57


@pytest.mark.full
def test_a_second_loader_with_the_same_seed_does_not_take_the_firsts_forecast(far_jobs):
    body = """
        def loader(get, size):
            return DataLoader(Indexed(get, size), 2, True, num_workers=1, generator=torch.Generator().manual_seed(0))

        batches = iter(loader(lambda i: read(FILES[i]) + read(random.choice(FILES)), 1000))
        train(loader(lambda i: read(FILES[i]), 8))
        train(batches, steps=80, every=1)
    """
    assert_planned(run(far_jobs, body), 320)


def test_distant_samples_are_not_planned_before_the_workers_scouts_have_their_lead(far_jobs):
    body = """
        if "_gofetch" in sys.modules:
            from _gofetch._scout import map_style
            map_style._OPENING_SECONDS = 600

        def get(i):
            return read(FILES[i % 1000]) + read(random.choice(FILES))

        train(DataLoader(Indexed(get, 20_000), 2, shuffle=True, num_workers=1), steps=12, every=1)
    """
    assert (
        24 <= run(far_jobs, "import sys" + textwrap.dedent(body))["planned"] < 2000
    )  # the 1,000 files may be named too


def test_draws_that_no_copy_could_repeat_are_given_up(far_jobs):
    body = """
        def get(i):
            read(random.SystemRandom().choice(FILES))
            return i

        train(DataLoader(Indexed(get, 1000), 2, shuffle=True), steps=24, every=1)
    """
    summary = run(far_jobs, body)
    assert summary["planned_unread"] + summary["plan_right"] < 400


@pytest.mark.parametrize(
    "crop",
    [
        "os.pread((file := open(VOLUMES[i % 4], 'rb')).fileno(), 32768, 128 + random.randrange(384) * ROW)",
        pytest.param("MAPPED[i % 4][random.randrange(384), :32768].tobytes()", marks=pytest.mark.full),
    ],
    ids=["read", "mapped"],
)
def test_random_crops_of_files_that_exceed_the_cache_are_planned_by_range(far_jobs, crop):
    body = f"""
        ROW, VOLUMES = {ROW}, [f"{{ROOT}}/volume{{i}}.npy" for i in range(4)]
        MAPPED = [np.load(path, mmap_mode="r") for path in VOLUMES] if "MAPPED" in {crop!r} else []
        train(DataLoader(Indexed(lambda i: {crop}, 1000), 2, shuffle=True, num_workers=1), steps=40, every=1)
    """
    summary = run(far_jobs, body, "--cache-size", "12MB", "--memory-size", "12MB")
    assert summary["bytes_fetched"] + summary["bytes_warmed"] >= 0.6 * 80 * 32768
    assert far_jobs.mount.stats().total.bytes < 32e6
    assert "MAPPED" in crop or summary["extents"]["reads"] >= 0.6 * 80


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    root, draw = tmp_path_factory.mktemp("recordings"), random.Random(0)
    for _ in range(80):
        with wave.open(str(root / f"{draw.getrandbits(48):x}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(draw.randbytes(2 * draw.randrange(800_000, 1_000_000)))
    return backdate(root)


@pytest.mark.parametrize("start", ["random.randrange(file.getnframes() - 16000)", "400_000"], ids=["drawn", "fixed"])
def test_a_stretch_of_each_samples_own_large_file_is_planned_by_range(far_jobs, mount, recordings, start):
    body = f"""
        import wave
        FILES = blobs(".").files

        def get(i):
            with wave.open(FILES[i]) as file:
                file.setpos({start})
                return file.readframes(16000)[::100]

        train(DataLoader(Indexed(get, 80), 2, shuffle=True, num_workers=1), every=1)
    """
    far_jobs.mount = mount(recordings, lookup=0.001, read=0.02, forget=False)
    reads = far_jobs.compare(body, "--cache-size", "20MB").summary["extents"]
    assert reads["bytes"] >= 0.6 * 80 * 32000 and far_jobs.mount.stats().total.bytes < 32e6, reads


@pytest.mark.parametrize("start", ["random.randrange(file.getnframes() - 280_000)", "1000"], ids=["drawn", "fixed"])
def test_a_short_recording_does_not_end_the_planning_of_ranges(far_jobs, mount, tmp_path, start):
    """A stretch is over half of some, and others are small files."""
    root, draw = tmp_path / "recordings", random.Random(0)
    root.mkdir()
    for i in range(48):
        frames = {0: 300_000, 2: 300_000, 5: 540_000}.get(i % 12, 2_500_000 + 1000 * i)
        with wave.open(str(root / f"{i:02d}{draw.getrandbits(48):x}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(draw.randbytes(2 * frames))
    body = f"""
        import wave
        FILES = sorted(blobs(".").files)

        def get(i):
            with wave.open(FILES[i]) as file:
                file.setpos({start})
                return file.readframes(280_000)[::1000]

        train(DataLoader(Indexed(get, 48), 2, num_workers=1), every=1)
    """
    far_jobs.mount = mount(backdate(root), lookup=0.001, read=0.02, forget=False)
    summary = far_jobs.compare(body, "--cache-size", "60MB").summary
    (dataset,) = summary["datasets"]
    assert dataset["missed_bytes"] < dataset["used_bytes"] / 4 < summary["extents"]["bytes"], summary["extents"]
