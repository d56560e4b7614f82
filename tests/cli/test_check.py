import re

import numpy as np

from helpers import write_ucr


def test_check_shows_what_was_read_and_what_it_will_cost(toughen, tiny, tmp_path):
    train, test = (tmp_path / "data" / f"Waves_{part}.tsv" for part in ("TRAIN", "TEST"))
    rows = train.read_text().splitlines()
    holed = re.sub(r"\t[^\t]+", "\tNaN", rows[3], count=1)
    train.write_text("\n".join([*rows, rows[0], "a" + rows[1][1:]]))
    test.write_text("\n".join([holed, rows[4], rows[5]]))
    shown = " ".join(toughen("check", *tiny, "threat.eps=0.07").stdout.split())

    values = np.loadtxt(train, usecols=range(1, 25))
    figures = [values.min(), values.max(), values.mean(), values.std()]
    assert "a 14 1 b 12 2" in shown and "1 × 24" in shown
    assert " ".join(f"{figure:.4g}" for figure in figures) in shown
    assert f"{0.07 / values.std():.4g}" in shown and "1 missing values in 1 series" in shown
    assert (
        "2 test samples are in the training data too; 2 training samples repeat another; "
        "1 inputs have more than one label" in shown
    )
    assert re.search(r"about [\d.]+ s to train.* Memory: about \d\.\d GB", shown)
    assert "Warning" not in shown


def test_check_doubts_a_budget_in_other_units(toughen, tiny, tmp_path):
    write_ucr(tmp_path / "data", ("a", "b", "c"))
    assert "can erase" in toughen("check", *tiny, "threat.eps=8").stdout
    assert "under 0.5%" in toughen("check", *tiny, "threat=l2", "threat.eps=0.01").stdout
