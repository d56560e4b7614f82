import torch

from toughen.core import Batch, InMemory
from toughen.core.data.samples import Renumbered


def test_renumbered_samples_keep_their_numbers_on_another_device():
    samples = InMemory(Batch(torch.zeros(2, 3), torch.tensor([0, 1])))
    moved = Renumbered(samples, torch.tensor([2, 0])).to(torch.device("cpu"))
    assert moved.labels.tolist() == moved.batch(torch.arange(2)).y.tolist() == [2, 0]
