"""Map-style datasets over small files get the exact plan, however they come by their paths."""

import pytest
from corpus import COUNT, scrambled

# The functions of tests/jobs/dataset_shapes.py, with the fewest opens that an epoch makes.
SHAPES = {
    **dict.fromkeys(["array_of_paths", "data_frame", "dict_of_records", "pickled_records"], COUNT),
    **dict.fromkeys(["wrappers", "unlike_parts", "getitems"], COUNT),
    **dict.fromkeys(["relative_paths", "symlinks", "resolved_symlinks", "odd_names"], COUNT),
    **dict.fromkeys(["exists_first", "exists_over_suffixes", "open_over_suffixes", "retry_with_next"], COUNT),
    **dict.fromkeys(["numpy_reader", "numpy_mapping_reader", "opencv_reader", "h5py_reader"], COUNT),
    **dict.fromkeys(["native_image_and_mask", "index_file_read_each_time"], 2 * COUNT),
    **dict.fromkeys(["first_file_checked_against_the_index", "name_in_a_sidecar", "like_name_in_a_sidecar"], 2 * COUNT),
    **dict.fromkeys(["optional_label", "counted_frames", "listed_frames"], 4 * COUNT // 3),
    "threads": COUNT - 8,  # those that other threads make before the plan has come are not counted
    "unrelated_files": 3 * COUNT,
    "rows_of_shards": COUNT // 2,
}
CORE_SHAPES = {
    **dict.fromkeys(["image_folder", "torchvision_reader"], COUNT),
    **dict.fromkeys(["retry_with_bare_except", "retry_with_bare_except_by_recursion"], COUNT),
    "image_and_mask": 2 * COUNT,
}


@pytest.mark.parametrize("shape", [*SHAPES, *(pytest.param(name, marks=pytest.mark.matrix) for name in CORE_SHAPES)])
def test_shape(jobs, shape):
    body = f"""
        import dataset_shapes
        train(DataLoader(dataset_shapes.{shape}(), 4, shuffle=True), every=16)
    """
    run = jobs.planned(body, opens=(SHAPES | CORE_SHAPES)[shape], share=0.93)
    assert run.summary["planned_unread"] <= 0.05 * run.summary["planned"]


def test_files_opened_by_collate_fn(jobs):
    jobs.planned("""
        def collate(paths):
            return data.default_collate([torch.from_numpy(np.fromfile(path, np.uint8)) for path in paths])

        paths = blobs().files
        train(DataLoader(paths, 2, shuffle=True, num_workers=1, collate_fn=collate, multiprocessing_context="fork"))
    """)


def test_dataset_set_up_by_worker_init_fn(jobs):
    jobs.planned("""
        def set_up(_):
            data.get_worker_info().dataset.get = blobs().__getitem__

        train(DataLoader(Indexed(None), 2, True, num_workers=1, worker_init_fn=set_up, multiprocessing_context="fork"))
    """)


@pytest.mark.parametrize("failure", ["raise", "return 0"])
def test_set_up_by_the_first_sample_that_an_abort_leaves_half_done(jobs, failure):
    """Neighbours are fetched until the second scout has started, but in so little room they cannot pass."""
    body = f"""
        inner, tables = blobs(), dict()

        def get(i):
            if not tables:
                tables["labels"] = []
                tables["labels"] += [Path(ROOT, "labels", name).read_text() for name in ("0000.txt", "0003.txt")]
            try:
                return tables["labels"][i % 2], inner[i]
            except IndexError:
                {failure}

        train(DataLoader(Indexed(get), 2, shuffle=True, num_workers=1, multiprocessing_context="fork"))
    """
    summary = jobs.compare(body, "--cache-size", COUNT * 4096 // 4).summary
    assert summary["hits"] >= 0.85 * COUNT
    assert all("files beside them" in note for note in summary["notes"])


def test_only_the_files_of_a_subset_are_fetched(jobs):
    run = jobs.planned("train(DataLoader(data.Subset(blobs(), range(0, 192, 3)), 2, shuffle=True))", opens=COUNT // 3)
    assert run.summary["files_fetched"] == COUNT // 3


@pytest.mark.parametrize("shape", ["image_folder", "pickled_records", "image_and_mask"])
def test_a_quarter_of_the_room_is_enough(jobs, shape):
    files = COUNT * (2 if shape == "image_and_mask" else 1)
    body = f"""
        import dataset_shapes
        train(DataLoader(dataset_shapes.{shape}(), 4, shuffle=True), every=2)
    """
    jobs.planned(body, "--cache-size", files * 4096 // 4, opens=files)
    assert jobs.mount.stats().total.opens <= 1.2 * files


def test_a_scout_whose_stand_ins_are_refused_stays_within_the_cache(far_jobs):
    body = """
        import hashlib
        def get(i):
            sample = Path(ROOT, "samples", hashlib.md5(b"%d" % i).hexdigest() + ".bin").read_bytes()
            assert len(sample) == 1000 + i
            return len(sample), Path(ROOT, "numbered", f"item_{i * 7 % 1000:05d}.bin").read_bytes()[0]
        train(DataLoader(Indexed(get, 160), 4, shuffle=True), every=2)
    """
    far_jobs.compare(body, "--cache-size", 160 * 4096)
    assert far_jobs.mount.stats().total.opens <= 1.2 * 2 * 160


def test_data_in_memory_is_left_alone(jobs):
    run = jobs.compare("train(DataLoader(data.TensorDataset(torch.rand(256, 4)), 32, shuffle=True), epochs=2)")
    assert (run.summary["planned"], run.summary["notes"]) == (0, [])
    assert "read no files" in run.summary["reason"]


def test_the_first_samples_further_files_are_fetched_before_those_samples_are_studied(far_jobs):
    """The job never gets past its first sample, nor the scout past its second on real files."""
    body = f"""
        NAMES, JOB = {[scrambled(i) for i in range(64)]}, os.getpid()

        def get(i):
            if os.getpid() == JOB:
                settle()
                print("settled", flush=True)
                os._exit(0)
            Path(ROOT, "samples", NAMES[i] + ".bin").read_bytes()
            if Path(ROOT, "labels", NAMES[i] + ".txt").read_text() == "1":
                os._exit(0)

        next(iter(DataLoader(Indexed(get, 64), 8)))
    """
    far_jobs.compare(body)
    paths = far_jobs.mount.stats().paths
    assert [paths[f"labels/{scrambled(i)}.txt"].opens_by["gofetch"] for i in (2, 3, 4)] == [1, 1, 1]
