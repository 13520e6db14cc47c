"""Runs a small DLRM twice: with its tables in memory, and with them left in its checkpoint behind gofetch.embedding."""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from gofetch.embedding import EmbeddingBagCollection

DENSE_FEATURES, TABLES, WIDTH, BATCH = 13, 26, 32, 256
Sparse = dict[str, tuple[Tensor, Tensor]]  # by feature, its indices and offsets


class PlainTables(nn.ModuleDict):
    def forward(self, sparse: Sparse) -> dict[str, Tensor]:
        return {name: self[name](*bags) for name, bags in sparse.items()}


class DLRM(nn.Module):
    """Dense features and pooled embeddings, their pairwise dot products, and a click probability."""

    def __init__(self, rows: dict[str, int]) -> None:
        super().__init__()
        self.tables: nn.Module = PlainTables({name: nn.EmbeddingBag(n, WIDTH, mode="sum") for name, n in rows.items()})
        self.bottom = nn.Sequential(nn.Linear(DENSE_FEATURES, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(WIDTH + TABLES * (TABLES + 1) // 2, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: Tensor, sparse: Sparse) -> Tensor:
        dense = self.bottom(dense)
        vectors = torch.stack([dense, *self.tables(sparse).values()], 1)
        left, right = torch.tril_indices(TABLES + 1, TABLES + 1, -1)
        products = (vectors @ vectors.transpose(1, 2))[:, left, right]
        return torch.sigmoid(self.top(torch.cat([dense, products / WIDTH], 1)))


def random_batch(rows: dict[str, int], device: str) -> tuple[Tensor, Sparse]:
    """Bags of 0 to 3 indices, with a few rows far more popular than the rest."""
    sparse = {}
    for name, count in rows.items():
        lengths = torch.randint(4, (BATCH,))
        indices = (count ** torch.rand(int(lengths.sum()))).long() - 1
        sparse[name] = indices.to(device), (lengths.cumsum(0) - lengths).to(device)
    return torch.rand(BATCH, DENSE_FEATURES, device=device), sparse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="in the largest table")
    parser.add_argument("--batches", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    rows = {f"feature{n}": options.rows // 2 ** (n // 2) + 2 for n in range(TABLES)}
    plain = DLRM(rows).to(options.device).eval()
    batches = [random_batch(rows, options.device) for _ in range(options.batches)]
    budget = sum(rows.values()) * WIDTH * 4 // 20

    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        checkpoint = Path(folder, "dlrm.pt")
        torch.save(plain.state_dict(), checkpoint)
        tables = EmbeddingBagCollection(dict.fromkeys(rows, checkpoint), budget, device=options.device)
        tiered = copy.deepcopy(plain, {id(plain.tables): tables})

        identical = 0
        for at, batch in enumerate(batches):
            if at + 1 < len(batches):
                tables.prefetch(batches[at + 1][1])
            identical += torch.equal(tiered(*batch), plain(*batch))

    print(f"{identical} of {len(batches)} batches are identical, with {budget / 1e6:.1f} MB (5%) on the device")
    for name in list(rows)[::5]:
        print(f"{name}, {rows[name]:,} rows: {tables.stats[name]}")
    sys.exit(identical != len(batches))


if __name__ == "__main__":
    main()
