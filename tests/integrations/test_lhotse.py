"""Lhotse, whose samplers yield batches of cuts to a DataLoader."""

import pytest
from offline import needs
from unharmed import compare, write

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("lhotse")]

FILES = 512
RECORDINGS = f"""
    import wave
    for i in range({FILES}):
        with wave.open(f"{{ROOT}}/{{i}}.wav", "wb") as file:
            file.setparams((1, 2, 1000, 0, "NONE", ""))
            file.writeframes(draw.randbytes(2000 * (1 + i % 4)))
"""


@pytest.mark.parametrize("sampler", ["SimpleCutSampler", "DynamicBucketingSampler"])
def test_lhotse(work, mount, sampler):
    body = f"""
        import torch
        from lhotse import AudioSource, CutSet, Recording
        from lhotse.dataset import DynamicBucketingSampler, SimpleCutSampler, UnsupervisedWaveformDataset

        def cut(i):
            seconds, source = 1 + i % 4, AudioSource("file", [0], f"{{ROOT}}/{{i}}.wav")
            return Recording(str(i), [source], 1000, 1000 * seconds, seconds).to_cut()

        CutSet.from_cuts(map(cut, range({FILES}))).to_file("cuts.jsonl.gz")
        sampler = {sampler}(CutSet.from_jsonl_lazy("cuts.jsonl.gz"), max_duration=40, shuffle=True)
        loader = torch.utils.data.DataLoader(UnsupervisedWaveformDataset(), None, sampler=sampler, num_workers=1)
        train((batch["audio"].numpy().tobytes() for batch in loader), every=1)
    """
    run = compare(work, mount, write(work, RECORDINGS), body)
    assert run.summary["hits"] >= 0.85 * FILES
