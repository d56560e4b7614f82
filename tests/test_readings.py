"""Each layout is read as it was on record: its classes, its splits, and each of their samples."""

import pytest
import torch
from readings import EVERY, digest, reading, recorded

RECORDED = recorded()
# Another build of a video codec gives slightly other pixels, and so does one of JPEG.
TOLERANCES = {"video": 0.03, "image": 0.004}


@pytest.mark.parametrize("name", sorted({*EVERY, *RECORDED}))
def test_a_layout_is_read_as_recorded(name, tmp_path):
    now, then = reading(name, tmp_path), RECORDED[name]
    tolerance = TOLERANCES.get(EVERY[name][0], 1e-5)
    for split in ("train", "test"):
        assert [row[0] for row in now[split]] == [row[0] for row in then[split]], split
        for ours, (source, label, group, shape, values) in zip(
            now[split], then[split], strict=True
        ):
            target = label if isinstance(label, str) else pytest.approx(label, rel=1e-3)
            expected = [source, target, group, shape]
            assert ours == [*expected, pytest.approx(values, rel=1e-3, abs=tolerance)], split
    assert now | {"train": [], "test": []} == then | {"train": [], "test": []}


def test_the_digest_sees_values_move_but_not_their_rounding():
    x = torch.randn(3, 8)
    assert digest(x * (1 + 1e-6)) == pytest.approx(digest(x), rel=1e-3)
    for moved in (x.flip(0), x.flip(1), x.T, x.roll(1, 1), x + 0.01):
        assert digest(moved) != pytest.approx(digest(x), rel=1e-3)
