import base64
import json
import re

import pytest
import torch

from helpers import write_ucr
from toughen.core.evaluation.display import style, wording
from toughen.reports import spectra

pytestmark = pytest.mark.usefixtures("drawn")
NAMES = ("<script>alert(1)</script>", "$\\frac{$ [bold]\x1b[31m")


@pytest.mark.slow
def test_the_page_is_whole_offline_and_keeps_names_as_text(toughen, tiny, tmp_path):
    data, out = write_ucr(tmp_path / "odd", NAMES), tmp_path / "run"
    toughen("run", *tiny, f"data.path={data}", "train.epochs=20", "eval.eps=null", "--out", out)
    page = (out / "report.html").read_text("utf-8")
    results = json.loads((out / "results.json").read_text("utf-8"))
    assert f"gets {results['clean']['accuracy']:.1%} of 24 test samples right" in page
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 1 + 1 + 1 + 8 + 5 + 2 + 2 and all(
        source.startswith("data:") for source in sources
    )
    assert "batch_size: 16" in page and f"torch {results['versions']['torch']}" in page

    shown = toughen("check", *tiny, f"data.path={data}").stdout
    assert "[bold]" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("value", "text"), [(8 / 255, "8/255"), (0.2, "0.2"), (0.07, "0.07"), (0, "0")]
)
def test_budgets_read_as_they_were_written(value, text):
    assert wording.eps(value) == text


def test_a_logarithmic_axis_has_plain_numbers():
    powers = {"clean": [[100, 1], [1, 1]], "change": [[0.1, 0.01], [1, 1]]}
    stored = {f"hidden/{name}": torch.tensor(rows) for name, rows in powers.items()}
    with style.styled():
        figure = spectra.spectrum(stored, "hidden", ("a", "b"))
    figure = base64.b64decode(figure.partition(",")[2])
    assert b"<!-- 0.01 -->" in figure and b"mathdefault" not in figure
