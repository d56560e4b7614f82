import re
from pathlib import Path

import pytest

from toughen.core.evaluation.findings import FINDINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page):
    scope = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)),
        scope,
    )
    assert scope["result"].robust.correct <= scope["result"].clean.correct > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (file or page.name)).read_text("utf-8"), re.MULTILINE
        )
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]


def test_every_warning_is_explained():
    page = (ROOT / "docs" / "evaluation.md").read_text("utf-8")
    assert [code for code in FINDINGS if f"`{code}`" not in page] == []
