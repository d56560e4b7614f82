import importlib
import re
import runpy
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import transformers
import typer
from datasets import Dataset
from test_surface import ADAPTERS, PACKAGES, surface

from corpora import numbered, untrained
from helpers import write_ucr
from toughen.cli.commands import app
from toughen.core.config import components, document
from toughen.core.evaluation.probing.findings import FINDINGS
from toughen.core.runs.recipe import Recipe
from toughen.core.studies.grid import StudyGrid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    lines = "".join(blocks(text, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("toughen ")]


def names_after_running(page, **scope):
    exec("\n".join(blocks((ROOT / page).read_text("utf-8"), "python")), scope)
    return scope


@pytest.mark.slow
@pytest.mark.usefixtures("brief_square")
def test_the_readmes_commands_run_in_their_order(toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series = write_ucr(tmp_path / "my" / "series")
    Path("new.csv").write_text(next(series.glob("*TEST*")).read_text().replace("\t", ","))
    audit, harden, run, prove, evaluate, predict = commands(PAGES[0].read_text("utf-8"))
    assert "Hardening" in toughen(*run, "train.epochs=20", "model.widths=[8]", "eval.eps=[]").stdout
    assert "verified" in toughen(*prove, "train.epochs=2", "eval.limit=4", "eval.eps=[]").stdout
    (folder,) = Path().glob(evaluate[1])
    assert "auto" in toughen(evaluate[0], folder, *evaluate[2:], "eval.limit=10").stdout
    assert folder.match(predict[1])
    assert len(toughen(predict[0], folder, *predict[2:]).stdout.splitlines()) == 25
    toughen("export", folder, "--format", "onnx", "--out", "exported")
    Path("exported", audit[1]).rename(audit[1])
    assert "queries" in toughen(*audit, "model.queries=50", "eval.eps=[]").stdout
    assert "Hardening" in toughen(*harden, "train.epochs=2", "eval.limit=8", "eval.eps=[]").stdout


@pytest.mark.parametrize("words", commands(MANUAL), ids=" ".join)
def test_every_command_has_known_flags_and_keys(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("mine.py").write_text("from toughen.adapters.timeseries import ResNet as Net")
    given = typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:]).params
    source, keys = words[1], given.get("overrides") or ()
    if words[0] in ("compare", "predict", "export") or source == "study.yaml":
        return  # They take no keys, and a tutorial's study is run below.
    if words[0] in ("audit", "harden"):
        keys = [*keys, f"model={source}"] if source.endswith(".onnx") else keys
        Path("model.onnx").touch()
        recipe = "tabular/table" if source.endswith(".joblib") else "timeseries/demo"
        documents = [document.overridden(document.read(recipe), ["data.path=data", *keys])]
    elif words[0] == "study":
        documents = StudyGrid.read(source, keys).cells.values()
    else:
        recipe = "timeseries/demo" if source.startswith("runs/") else source
        documents = [document.overridden(document.read(recipe), keys)]
    assert [Recipe.resolve(written) for written in documents]


def test_the_example_of_a_view_runs():
    losses = names_after_running("docs/frequency.md")["losses"]
    assert len(losses) == 2 and all(loss.requires_grad and loss > 0 for loss in losses)


def test_the_recipe_and_the_study_that_are_shown_resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_bytes((ROOT / "examples" / "mine.py").read_bytes())
    for name, page in {"recipe.yaml": "recipes.md", "study.yaml": "studies.md"}.items():
        Path(name).write_text(*blocks((ROOT / "docs" / page).read_text("utf-8"), "yaml"), "utf-8")
    written = document.overridden(document.read("recipe.yaml"), ["method=trades"])
    assert Recipe.resolve(written).train_config.epochs == 12
    assert len([Recipe.resolve(cell) for cell in StudyGrid.read("study.yaml").cells.values()]) == 24


@pytest.mark.slow
def test_the_examples_of_text_run(tmp_path):
    (model, tokenizer), (texts, labels) = untrained(), numbered(8)
    before = model.classifier.weight.clone()
    names = names_after_running(
        "docs/text.md",
        model=model,
        tokenizer=tokenizer,
        dataset=(texts, labels),
        tokenised=Dataset.from_dict({**tokenizer(texts), "label": labels}),
        arguments=transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[]),
    )
    assert len(names["swapped"].sentences) == 8 and not model.classifier.weight.equal(before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{p}.md"
            for p in (
                "python",
                "threats",
                "timeseries",
                "black_boxes",
                "proofs",
                "tasks",
                "words",
                "migrating",
                "norms",
                "tabular",
            )
        ),
    ],
)
def test_the_examples_of_evaluation_run(page):
    result = names_after_running(page)["result"]
    assert 0 < result.robust.correct < result.clean.correct


@pytest.mark.slow(first=True)
@pytest.mark.parametrize("name", ["audit", "harden", "tables", "train", "compare"])
def test_a_tutorial_runs_in_its_order(toughen, tmp_path, monkeypatch, name):
    """Only the amount of training and of attacking is cut."""
    monkeypatch.chdir(tmp_path)
    page, briefly = (ROOT / f"docs/tutorials/{name}.md").read_text("utf-8"), ["train.epochs=2"]
    further = {
        "run": [*briefly, "eval.limit=20", "eval.eps=[]"],
        "audit": ["model.queries=1500", "eval.limit=100", "eval.eps=[]"],
    }
    if name == "harden":
        further = {"audit": ["eval.eps=[]"], "harden": ["train.epochs=10"]}
    if name == "tables":
        further = {"audit": ["eval.eps=[]"], "harden": ["method.rounds=2"]}
    further["study"] = [*briefly, "eval.limit=10", "methods=[standard,pgd-at]", "seeds=[0]"]
    further["study"] += ["--workers", "1"]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, {})
        elif language == "yaml":
            Path("study.yaml").write_text(code, "utf-8")
        for words in commands(f"```{language}\n{code}```"):
            toughen(*words, *further.get(words[0], ()))
    named = re.findall(r"`(runs/[\w/]+\.\w+)`", page)
    assert named and [path for path in named if not Path(path).exists()] == []


@pytest.mark.slow
def test_the_site_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reference = (tmp_path / "api.html").read_text("utf-8")
    public = [
        f"{package}.{name}"
        for package in re.findall(r"::: (.+)", MANUAL)
        for name in importlib.import_module(package).__all__
    ]
    assert len(public) > 100
    assert [name for name in public if f'id="{name}"' not in reference] == []


def test_the_tables_of_results_are_those_of_the_benchmarks_files():
    tables = runpy.run_path(ROOT / "benchmarks" / "tables.py")
    shown = tables["TABLE"].findall(MANUAL)
    assert sorted(shown) == sorted(file.stem for file in tables["RESULTS"].glob("*.csv"))
    assert tables["with_tables"](MANUAL) == MANUAL
    changed = MANUAL.replace("| `pgd-at` | 92.6 /", "| `pgd-at` | 99.9 /")
    assert tables["with_tables"](changed) == MANUAL != changed


def test_every_work_that_is_cited_is_in_the_bibliography():
    listed = (ROOT / "docs" / "bibliography.md").read_text("utf-8")
    cited = re.findall(r"([A-Z]\w+)(?: & [A-Z]\w+| et al\.)(?:, | \()(\d{4})", MANUAL)
    assert len(cited) > 50
    assert {pair for pair in cited if not re.search(r"{}\b.*\({}\)".format(*pair), listed)} == set()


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


def test_the_check_that_is_shown_prints_what_is_shown(toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans/images").mkdir(parents=True)
    images = np.random.default_rng(0).integers(256, size=(200, 8, 8, 3), dtype="u1")
    for n, pixels in enumerate(images):
        PIL.Image.fromarray(pixels).save(f"scans/images/{n}.png")
    rows = (f"{n}.png,{n // 5 % 2},P{n // 5}\n" for n in range(200))
    Path("scans/labels.csv").write_text("file,label,patient_id\n" + "".join(rows))
    page = (ROOT / "docs" / "files.md").read_text("utf-8")
    shown = toughen(*commands(page)[0], "model.width=4", "train.augment=[]").stdout
    lines = blocks(page, "text")[0].splitlines()
    assert shown.splitlines()[: len(lines)] == lines


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_layout_is_listed_with_the_rules_and_on_its_adapters_page(adapter):
    ranks = components.find(adapter, components.adapters(), "").layouts
    names = {layout.name for rank in ranks for layout in rank}
    for page in ("files", adapter):
        text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
        assert {name for name in names if f"`{name}`" not in text} == set()


def test_every_warning_is_explained():
    page = (ROOT / "docs" / "evaluation.md").read_text("utf-8")
    assert [code for code in FINDINGS if f"`{code}`" not in page] == []


@cache
def code_spans(text):
    """What stands between backticks, taken in pairs, and in fenced blocks."""
    return "\n".join(a or b for a, b in re.findall(r"```(.*?)```|`([^`\n]+)`", text, re.DOTALL))


def is_in_code_style(name, text=MANUAL):
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", code_spans(text))


def test_prose_between_two_code_spans_is_not_code():
    text = "Set `train.lr` and then `eval-size`."
    found = [
        name for name in ("lr", "and", "then", "eval", "eval-size") if is_in_code_style(name, text)
    ]
    assert found == ["lr", "eval-size"]


@pytest.mark.parametrize("package", PACKAGES)
def test_the_reference_lists_every_public_name(package):
    pages = "".join((ROOT / "docs" / p).read_text("utf-8") for p in ("python.md", "extending.md"))
    names = importlib.import_module(f"toughen.{package}").__all__
    assert [name for name in names if not is_in_code_style(name, pages)] == []


def test_the_reference_lists_every_command_component_and_key():
    facts = {"classes", "channels", "steps", "mean", "std", "side", "vocabulary", "threat"}
    facts |= {"horizon", "task", "schema"}
    missing = []
    for entry, keys in surface().items():
        if entry.startswith("toughen "):
            keys = [entry, *(flag for flag in keys if flag.startswith("--"))]
        elif " " in entry:
            keys = [entry.split()[-1], *set(keys) - facts]
        elif entry.startswith("toughen."):
            continue
        elif entry == "recipes":  # Each study's small form goes without saying.
            keys = [key if "/" in key else key.removesuffix("-small") for key in keys]
        missing += [f"{entry}: {key}" for key in keys if not is_in_code_style(key)]
    assert missing == []


def test_the_architecture_names_what_exists_and_every_part_of_the_core():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/.]*)`", page)
    assert [path for path in named if not (ROOT / path).exists()] == []
    parts = [file.parent.name for file in ROOT.glob("core/*/__init__.py")]
    assert parts and [part for part in parts if f" {part}/ " not in page] == []


def test_the_manual_and_the_source_use_the_fields_words():
    private = (
        r"pictures?|sounds|test part|set aside|mend(ed|ing)?|the judge|climb\w*|steps a second"
    )
    source = [
        f for top in ("core", "adapters", "reports", "cli") for f in ROOT.glob(f"{top}/**/*.py")
    ]
    found = {
        (file.name, match[0])
        for file in (*PAGES, *source)
        for match in re.finditer(rf"\b({private})\b|\] \* bool\(", file.read_text("utf-8"), re.I)
    }
    assert found == set()
