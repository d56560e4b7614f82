import re
from pathlib import Path

import pytest

from toughen.core.evaluation.findings import FINDINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def names_after_running(page):
    scope, text = {}, (ROOT / page).read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), scope)
    return scope


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/threats.md", "docs/timeseries.md"]
)
def test_the_examples_of_evaluation_run(page):
    result = names_after_running(page)["result"]
    assert result.robust.correct <= result.clean.correct > 0


def test_the_examples_of_extending_run():
    assert names_after_running("docs/extending.md")["model"].weight.grad.any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_warning_is_explained():
    page = (ROOT / "docs" / "evaluation.md").read_text("utf-8")
    assert [code for code in FINDINGS if f"`{code}`" not in page] == []
