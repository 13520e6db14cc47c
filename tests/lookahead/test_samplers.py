"""The order is read from the live sampler, whatever it is, without moving it."""

import collections
import dataclasses

import pytest
from corpus import COUNT

QUARTER = "--cache-size", COUNT * 4096 // 4

CUSTOM = """
import itertools
dataset, n = blobs(), 192
private = torch.Generator().manual_seed(3)

class Upfront:
    def __iter__(self):
        return iter(np.random.permutation(n))

class Buckets:
    def __iter__(self):
        order = random.sample(range(n), n)
        while order:
            yield order[: 2 + len(order) % 5]
            del order[: 2 + len(order) % 5]

class Endless:
    def __iter__(self):
        while True:
            yield from torch.randperm(n, generator=private)

class Lazy:
    def __iter__(self):
        return (random.randrange(n) for _ in range(n))
"""

ORDERS = {
    "sequential": "4",
    "replacement": "4, sampler=data.RandomSampler(dataset, True, n)",
    "subset": "4, sampler=data.SubsetRandomSampler(range(n))",
    "weighted": "4, sampler=data.WeightedRandomSampler(torch.linspace(1, 3, n), n)",
    "distributed": "4, sampler=data.DistributedSampler(dataset, 1, 0)",
    "batch sampler": "batch_sampler=data.BatchSampler(data.RandomSampler(dataset), 4, True)",
    "unbatched": "None, shuffle=True",
    "list": "4, sampler=random.sample(range(n), n)",
    "generator object": "4, sampler=(i * 7 % n for i in range(n))",
    "custom": "4, sampler=Upfront()",
    "custom batches": "batch_sampler=Buckets()",
}


@pytest.mark.parametrize("order", ORDERS)
def test_order(jobs, order):
    jobs.planned(CUSTOM + f"train(DataLoader(dataset, {ORDERS[order]}), every=16)", share=0.95)


def test_keys_that_are_not_numbers(jobs):
    jobs.planned("""
        files = blobs().files
        sampler = [(os.path.basename(path), 32) for path in random.sample(files, len(files))]
        train(DataLoader(Indexed(lambda key: Path(ROOT, "blobs", key[0]).read_bytes()[: key[1]]), 4, sampler=sampler))
    """)


def test_a_whole_batch_as_one_index(jobs):
    jobs.planned("""
        dataset = blobs()
        batches = data.BatchSampler(data.RandomSampler(dataset), 12, False)
        train(DataLoader(Indexed(lambda batch: [dataset[i] for i in batch]), None, sampler=batches))
    """)


@pytest.mark.matrix
def test_endless(jobs):
    jobs.planned(CUSTOM + "train(DataLoader(dataset, 4, sampler=Endless()), steps=72, every=2)", *QUARTER)


@pytest.mark.matrix
def test_early_break_leaves_a_private_generator_as_it_would_be(jobs):
    body = """
train(DataLoader(dataset, 2, shuffle=True, generator=private), epochs=3, steps=16, every=2)
print(torch.rand(1, generator=private))
"""
    jobs.planned(CUSTOM + body, *QUARTER, opens=96)


def test_training_and_validation_in_turn(jobs):
    body = """
        training, validation = DataLoader(blobs(), 4, shuffle=True), DataLoader(blobs("validation"), 4)
        for _ in range(2):
            train(training, every=2)
            train(validation, every=2)
    """
    jobs.planned(body, *QUARTER, opens=3 * COUNT)


def test_two_loaders_at_once(jobs):
    body = "train(zip(DataLoader(blobs(), 4, shuffle=True), DataLoader(blobs('validation'), 2, shuffle=True)))"
    jobs.planned(body, opens=COUNT * 3 // 2)


@pytest.mark.matrix
@pytest.mark.parametrize(
    "order",
    [
        "sampler=data.DistributedSampler(dataset, 8, 1)",
        "sampler=data.RandomSampler(dataset, num_samples=24, generator=private), generator=private",
    ],
    ids=["distributed", "private generator"],
)
@pytest.mark.parametrize("workers", ["", "num_workers=1", "num_workers=1, persistent_workers=True"])
def test_a_knowable_next_epoch_is_fetched_across_the_boundary(jobs, order, workers):
    """Each epoch reads another eighth of the files, and its first batch is opened before any scout could help."""
    context = workers and workers + ", multiprocessing_context='fork'"
    body = f"""
loader = DataLoader(dataset, 8, {order}, {context})
train(loader)
before = status()
getattr(loader.sampler, "set_epoch", int)(1)
absorb(list(loader))
train([])
assert not before or status()["hits"] - before["hits"] == 24, (before, status())
"""
    jobs.compare(CUSTOM + body)


def test_an_unknowable_next_epoch_is_not_guessed_at(jobs):
    run = jobs.planned(
        CUSTOM + "train(DataLoader(dataset, 2, sampler=data.RandomSampler(dataset, num_samples=48)))", opens=48
    )
    assert run.summary["files_fetched"] == 48


@pytest.mark.matrix
def test_no_knowable_future_falls_back_on_the_whole_dataset(jobs):
    run = jobs.compare(CUSTOM + "train(DataLoader(dataset, 2, sampler=Lazy()), every=1)")
    assert [note for note in run.summary["notes"] if "order could not be known" in note]
    assert run.summary["files_fetched"] == COUNT
    assert run.summary["hits"] >= 0.85 * COUNT


def test_a_sampler_that_follows_the_loss_is_not_disturbed(jobs):
    jobs.compare("""
        class Hardest:
            next = 0

            def __iter__(self):
                return (self.next for _ in range(64))

        sampler = Hardest()
        for digests, _ in DataLoader(blobs(), sampler=sampler):
            sampler.next = int(digests[0], 16) % 191 + random.randrange(2)
            print(sampler.next)
    """)


Pair = collections.namedtuple("Pair", "index size")
Request = dataclasses.make_dataclass("Request", ["index", "size"])


@pytest.mark.parametrize("make", [Pair, Request, slice, lambda i, size: {"index": i, "size": size}])
def test_indices_of_any_shape_are_told_apart(make):
    from gofetch._lookahead.batch_hash import batch_hash

    one, again, other = (batch_hash([make(i, 0.5)]) for i in (1, 1, 2))
    assert one == again != other
