"""Beside TorchRec itself, which is installed where its kernels suit the version of PyTorch."""

import copy

import pytest
import torch
from torch import nn

from gofetch.embedding import EmbeddingBagCollection, convert

torchrec = pytest.importorskip("torchrec")

pytestmark = pytest.mark.matrix


def models(weighted):
    pooling = torchrec.PoolingType.SUM if weighted else torchrec.PoolingType.MEAN
    configs = [
        torchrec.EmbeddingBagConfig(name="users", num_embeddings=30, embedding_dim=4, feature_names=["a", "b"]),
        torchrec.EmbeddingBagConfig(
            name="tags", num_embeddings=40, embedding_dim=8, feature_names=["b"], pooling=pooling
        ),
    ]
    theirs = nn.Sequential(torchrec.EmbeddingBagCollection(configs, is_weighted=weighted)).eval()
    convert(ours := copy.deepcopy(theirs), 500)
    assert isinstance(ours[0], EmbeddingBagCollection)
    return theirs, ours


def batch(bags, **options):
    lengths = torch.randint(4, (bags,), dtype=torch.int32)
    count = int(lengths.sum())
    values, weights = torch.randint(30, (count,)), torch.rand(count)
    return torchrec.KeyedJaggedTensor(["b", "other", "a"], values, weights, lengths, **options)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs) and torch.equal(ours.values(), theirs.values())
    assert (ours.keys(), ours.length_per_key()) == (theirs.keys(), theirs.length_per_key())


@pytest.mark.parametrize("weighted", [False, True])
@torch.no_grad()
def test_a_converted_collection_gives_the_same_and_shares_checkpoints(weighted):
    theirs, ours = models(weighted)
    inverse = ["b", "other", "a"], torch.tensor([[0, 1, 2, 1], [0, 0, 0, 0], [1, 0, 0, 1]])
    for given in batch(30), batch(3), batch(6, stride_per_key_per_rank=[[3], [1], [2]], inverse_indices=inverse):
        assert_same(ours(given), theirs(given))
    other, _ = models(weighted)
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(other.state_dict())
    assert_same(ours(given), other(given))


@torch.no_grad()
def test_its_batches_compile_without_a_graph_break():
    theirs, ours = models(weighted=False)
    compiled = torch.compile(lambda given: ours(given).values(), backend="aot_eager", fullgraph=True)
    for given in batch(30), batch(12):
        assert torch.equal(compiled(given), theirs(given).values())
