"""Plans that are made inside the job, with no scout."""

import pytest
from corpus import COUNT

pytestmark = pytest.mark.matrix

# A scout of this dataset would never get past its first sample.
FOLDER = """
import torchvision
job, n = os.getpid(), 192

def transform(image):
    while os.getpid() != job:
        pass
    return image.size, torch.rand(1)

dataset = torchvision.datasets.ImageFolder(ROOT + "/images", transform)
"""

LOADERS = {
    "shuffled": "dataset, 4, shuffle=True",
    "last dropped": "dataset, 4, shuffle=True, drop_last=True",
    "unbatched": "dataset, None",
    "subset sampler": "dataset, 4, sampler=data.SubsetRandomSampler(range(n))",
    "weighted": "dataset, 4, sampler=data.WeightedRandomSampler(torch.linspace(1, 3, n), n)",
    "distributed": "dataset, 4, sampler=data.DistributedSampler(dataset, 1, 0)",
    "parts": "data.ConcatDataset(data.random_split(dataset, [64, 128])), 4, shuffle=True",
}


@pytest.mark.parametrize("loader", LOADERS)
def test_an_image_folder_under_a_stock_sampler_needs_no_scout(jobs, loader):
    body = f"""
absorb(next(batches := iter(DataLoader({LOADERS[loader]}))))
assert not scouts()
train(batches, every=64)
"""
    jobs.planned(FOLDER + body, share=0.95)


def test_a_distributed_samplers_next_epoch_is_replayed(jobs):
    body = """
loader = DataLoader(dataset, 8, sampler=data.DistributedSampler(dataset, 8, 1))
train(loader)
before = status()
loader.sampler.set_epoch(1)
absorb(list(loader))
train([])
assert not before or status()["hits"] - before["hits"] == 24, (before, status())
"""
    jobs.compare(FOLDER + body)


def test_a_sampler_that_parts_from_its_replay_is_left_to_a_scout(jobs):
    jobs.planned("""
        import torchvision
        dataset = torchvision.datasets.ImageFolder(ROOT + "/images", lambda image: image.size)
        order = list(range(192))
        absorb(next(batches := iter(loader := DataLoader(dataset, 4, sampler=order))))
        order[4:] = order[:3:-1]
        train(batches, every=16)
    """)


LISTS = {
    "names under a root": ("self.root, self.items = ROOT + '/blobs', names", "os.path.join(self.root, self.items[i])"),
    "pairs": ("self.items = [(Path(ROOT, 'blobs', name), 'label') for name in names]", "self.items[i][0]"),
    "records": ("self.items = [{'id': name, 'at': f'{ROOT}/blobs/{name}'} for name in names]", "self.items[i]['at']"),
}


@pytest.mark.parametrize("shape", LISTS)
def test_a_list_of_paths_is_found_where_no_scout_may_run(jobs, shape):
    keep, path = LISTS[shape]
    run = jobs.compare(f"""
        import resource
        names = sorted(os.listdir(ROOT + "/blobs"))

        class Listed(Indexed):
            def __init__(self):
                self.size = len(names)
                {keep}

            def __getitem__(self, i):
                return Path({path}).read_bytes()

        before = resource.getrlimit(resource.RLIMIT_NPROC)
        resource.setrlimit(resource.RLIMIT_NPROC, (1, before[1]))
        absorb(next(batches := iter(DataLoader(Listed(), 4, shuffle=True))))
        resource.setrlimit(resource.RLIMIT_NPROC, before)
        train(batches, every=16)
    """)
    assert len(run.summary["notes"]) == 1 and "only a plain list of paths" in run.summary["notes"][0]
    assert run.summary["hits"] >= 0.95 * COUNT
