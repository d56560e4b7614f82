"""A class's name is part of a run's data hash."""

import pandas

from toughen.adapters.text import Text


def test_float32_labels_keep_the_names_that_runs_have_stored(tmp_path):
    table = pandas.DataFrame({"text": ["a b", "b a"] * 2, "label": [0.1, 1.0] * 2})
    table.astype({"label": "float32"}).to_parquet(tmp_path / "data.parquet")
    assert Text(tmp_path / "data.parquet").read().classes == ["0.10000000149011612", "1"]
