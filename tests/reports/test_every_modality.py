"""Every suite on a run of each adapter, and its report in a browser."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from modalities import SETTINGS, command

pytestmark = pytest.mark.usefixtures("drawn")
UNSEEN = {
    "timeseries": {"burst", "spikes"},
    "audio": {"burst", "spikes"},
    "text": {"word-swaps"},
    "image": {"roa", "roa-searched", "spa", "spa-searched", "af", "frame-border", "masked-pgd"},
}
UNSEEN["video"] = UNSEEN["image"] | {"saliency-one-shot", "saliency-iterative", "sparse-adv", "tt"}
CORRUPTIONS = {"timeseries": 5, "audio": 5, "text": 1, "image": 15, "video": 21}
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
UNLOADED = """async () => {
    const sounds = [...document.querySelectorAll("audio")];
    await Promise.all(sounds.map(s => s.readyState || s.error || new Promise(done => {
        s.onloadedmetadata = s.onerror = done;
    })));
    return [...document.images].filter(image => !image.naturalWidth).length
        + sounds.filter(sound => !(sound.duration > 0)).length;
}"""
OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter(part => part.getBoundingClientRect().right > innerWidth + 0.5)
    .map(part => part.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("needs Chromium: run `make browser`")
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.mark.parametrize("adapter", SETTINGS)
def test_all_suites_add_to_a_run_and_its_report_opens(toughen, tmp_path, adapter, request):
    out = tmp_path / "run"
    keys = ["method=standard", "train.epochs=8", "train.lr=0.02", "eval.limit=4", "eval.eps=[]"]
    toughen("run", *command(adapter, tmp_path), *keys, "--out", out)
    before = json.loads((out / "results.json").read_text("utf-8"))
    said = toughen("eval", out, "eval.suite=[unseen,corruptions,certify]", "eval.draws=50").stdout

    results = json.loads((out / "results.json").read_text("utf-8"))
    titles = {
        suite: {e["title"] for e in results["evaluations"] if e["suite"] == suite}
        for suite in ("unseen", "corruptions", "certify")
    }
    assert results["evaluations"][0] == before["evaluations"][0]
    assert results["robust"] == before["robust"]
    assert titles["unseen"] == UNSEEN[adapter] | {"low-band", "high-band"}
    assert len(titles["unseen"] | results["skipped"]["unseen"].keys()) == 16
    assert len(titles["corruptions"]) == CORRUPTIONS[adapter]
    assert titles["certify"] == (set() if adapter == "text" else {"smoothing"})
    assert ("Text isn't continuous" in said) == (adapter == "text")

    report = out / "report.html"
    assert report.stat().st_size < 5e6
    page, faults, requests = request.getfixturevalue("browser").new_page(), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(report.as_uri())
    assert page.evaluate(UNLOADED) == 0
    for width, medium in ((1200, "screen"), (360, "screen"), (700, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=medium)
        assert page.evaluate(OVERFLOWING) == []
    assert faults == []
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    text = page.inner_text("body")
    assert all(title in text for title in titles["unseen"] | titles["corruptions"])
    assert "Saliency:" in text and "The loss surface" in text and "By frequency" in text
