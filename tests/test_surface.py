"""Programs that follow the manual keep working: the names that it shows stay, with their arguments.

    python tests/test_surface.py [toughen.core.Class.member ...]

adds to fixtures/surface.json what the manual has come to show, and the members named, which users
need though no page shows them. It never removes or changes an entry. All else is free to change.
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from functools import cache
from pathlib import Path

import typer

from toughen.cli.commands import app
from toughen.core.attacks.problem import Convergence
from toughen.core.config import catalogue, components, document
from toughen.core.evaluation.results import AttackRecord, Point, Queries
from toughen.core.evaluation.settings import EvalConfig
from toughen.core.training.settings import TrainConfig

ROOT = Path(__file__).parents[1]
FILE = ROOT / "tests" / "fixtures" / "surface.json"
ADAPTERS = ("timeseries", "video", "text", "image", "audio", "tabular")
PACKAGES = ("core", "reports", "cli", "adapters", *(f"adapters.{name}" for name in ADAPTERS))
# Users are handed these and never make one, so their constructors aren't promised.
RECEIVED = (
    "Evaluation",
    "Score",
    "Caution",
    "Verification",
    "Problem",
    "Noise",
    "Manifest",
    "Reading",
)
# What an Evaluation's fields hold. The manual shows their fields, but not their types' names.
RECORDS = {"attacks": AttackRecord, "curve": Point, "queries": Queries, "convergence": Convergence}
# A variable in the manual is named after its class, as `batch` is, or else as here.
VARIABLES = {
    "Evaluation": "result",
    "Score": "clean|robust|verified",
    "RobustClassifier": "classifier",
}
# These words stand near the class's name, but mean something else, such as a model's hook.
NAMESAKES = {"Batch": {"embed"}, "Lexicon": {"substitutes"}, "HiddenSequence": {"forward"}}
NAMESAKES |= {name: {"kind", "name", "parts"} for name in ("Certify", "Corruptions", "Unseen")}
NAMESAKES |= {name: {"rows"} for name in ("Adapter", "ManifestAdapter", "Image")}
NAMESAKES |= {name: {"stages"} for name in ("AttackSuite", "Verify")}
# The data gives these to a model, and the recipe's `threat` to a method. They are no keys.
FACTS = ("classes", "channels", "steps", "mean", "std", "side", "horizon", "task", "rate")


def arguments(function):
    """Each with its place if it has one, and whether it is needed or else its plain default."""
    found = {}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, given in enumerate(parameters):
        if given.name.startswith("_"):
            continue
        plain = isinstance(given.default, bool | int | float | str | tuple | None)
        default = (
            "needed" if given.default is given.empty else repr(given.default) if plain else "…"
        )
        where = {given.KEYWORD_ONLY: "by name", given.VAR_KEYWORD: "any"}.get(given.kind, place)
        found[given.name] = f"{where}, {default}"
    return found


def keys(component, given=()):
    """A recipe's keys have defaults, and no order."""
    found = arguments(component).items()
    return {name: entry.partition(", ")[2] for name, entry in found if name not in given}


def members(kind):
    """The methods and attributes without an underscore that a class defines or inherits from us."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("toughen")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_") or name == "__call__"}


@cache
def exported():
    packages = [importlib.import_module(f"toughen.{name}") for name in PACKAGES]
    found = {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}
    trainer = importlib.import_module("toughen.adapters.trainer")
    return found | {f"{trainer.__name__}.RobustTrainerMixin": trainer.RobustTrainerMixin}


def in_python():
    found = {}
    for path, thing in exported().items():
        is_class = isinstance(thing, type)
        is_made = is_class and not issubclass(thing, Exception) and thing.__name__ not in RECEIVED
        found[path] = arguments(thing) if is_made or inspect.isfunction(thing) else {}
        for name in members(thing) if is_class else ():
            member = getattr(thing, name, None)
            found[f"{path}.{name}"] = arguments(member) if inspect.isroutine(member) else {}
    for name, kind in RECORDS.items():
        fields = [f.name for f in dataclasses.fields(kind)]
        found[f"toughen.core.Evaluation.{name}"] = dict.fromkeys(fields, "")
    return found


def in_recipes():
    found = {
        "keys": dict.fromkeys(document.KEYS, ""),
        "recipes": dict.fromkeys(catalogue.shipped() | catalogue.studies(), ""),
        "train": keys(TrainConfig),
        "eval": keys(EvalConfig),
    }
    registries = {"method": components.METHODS, "threat": components.THREATS}
    registries["suite"] = components.SUITES
    registries["adapter"] = {name: components.adapters()[name] for name in ADAPTERS}
    for name in ADAPTERS:
        registries[f"{name} model"] = components.find(name, components.adapters(), "").models
    for kind, registry in registries.items():
        given = FACTS if kind.endswith("model") else ["threat"]
        found |= {f"{kind} {n}": keys(components.find(n, registry, kind), given) for n in registry}
    return found


def on_the_command_line():
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"toughen {name}"] = {
            flag if flag[0] == "-" else f"argument {place + 1}": "needed" if option.required else ""
            for place, option in enumerate(command.params)
            for flag in option.opts
        }
    return found


def surface():
    """All that a user could reach, promised or not."""
    return in_python() | in_recipes() | on_the_command_line()


def tasks():
    return {f"task {n}": keys(components.find(n, components.TASKS, "")) for n in components.TASKS}


def sections(root):
    """The code in each section of the written manual, and each example."""
    pages = [root / "README.md", *(p for p in root.glob("docs/**/*.md") if p.name != "api.md")]
    found = [
        "\n".join(a or b for a, b in re.findall(r"```(.*?)```|`([^`\n]+)`", section, re.DOTALL))
        for page in pages
        for section in re.split(r"^##+ ", page.read_text("utf-8"), flags=re.MULTILINE)
    ]
    suffixes = (".py", ".ipynb", ".yaml")
    files = [file for file in root.glob("examples/**/*") if file.suffix in suffixes]
    return found + [file.read_text("utf-8") for file in files]


def words(code):
    return {*re.findall(r"[\w-]+", code), *re.findall(r"[\w/-]+", code)}


def shown_members(kind, codes):
    """Those that follow the class's name or a variable's, or stand alone where it is the topic."""
    name = kind.__name__
    owner = "|".join([name, name.lower(), VARIABLES.get(name, name)])
    found = set()
    for code in codes:
        found |= set(re.findall(rf"\b(?:{owner})\.(\w+)", code))
        if re.search(rf"^{name}$|^class \w+\({name}\)", code, re.MULTILINE):
            found |= set(re.findall(r"(?:^ *|def |self\.)(\w+)(?:$|[(:]| =)", code, re.MULTILINE))
    return found & members(kind) - NAMESAKES.get(name, set())


def home(path, member):
    """The member's path under the most basic exported class that has it."""
    paths = {thing: own for own, thing in exported().items() if isinstance(thing, type)}
    bases = [base for base in exported()[path].__mro__[1:] if base in paths]
    owners = [path, *(paths[base] for base in bases if member in members(base))]
    return f"{owners[-1]}.{member}"


def shown(root=ROOT):
    """What the written pages, the README and the examples show."""
    codes, everything = sections(root), surface() | tasks()
    known = words("\n".join(codes))
    names = {name for name in everything if not name.startswith("toughen.")}
    names = {name for name in names if " " not in name or name.split()[-1] in known}
    for path, thing in exported().items():
        if path.rpartition(".")[2] in known:
            own = shown_members(thing, codes) if isinstance(thing, type) else ()
            names |= {path, *(home(path, member) for member in own)}

    def is_shown(key, entry):
        is_positional = key.startswith("argument ") or entry[:1].isdecimal()
        return (
            is_positional
            or "needed" in entry
            or key.removesuffix("-small") in known
            or key in known
        )

    return {
        name: {key: entry for key, entry in everything[name].items() if is_shown(key, entry)}
        for name in names
    }


def promised():
    return json.loads(FILE.read_text("utf-8")) if FILE.exists() else {}


def is_needed(entry):
    return "needed" in entry and not entry.startswith("any")


def breaks(promised, now):
    for name, old in promised.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        yield from (f"{name}: {key} changed" for key in old if now[name].get(key) != old[key])
        added = (key for key, value in now[name].items() if key not in old and is_needed(value))
        yield from (f"{name}: {key} is new, and needed" for key in added)


def unrecorded(promised, shown):
    for name, own in sorted(shown.items()):
        if name not in promised:
            yield name
        else:
            yield from (f"{name}: {key}" for key in own if key not in promised[name])


def test_nothing_that_was_promised_has_changed():
    assert list(breaks(promised(), surface() | tasks())) == []


def test_whatever_the_manual_shows_is_on_record():
    assert list(unrecorded(promised(), shown())) == [], "Run python tests/test_surface.py"


def test_each_kind_of_break_is_seen():
    promised = {"f": arguments(lambda a, b=1: 0)}
    for changed in (lambda a: 0, lambda b, a=1: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0):
        assert list(breaks(promised, {"f": arguments(changed)}))
    assert not list(breaks(promised, {"f": arguments(lambda a, b=1, c=0: 0)}))


def test_a_member_is_promised_once_a_written_page_shows_it(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "api.md").write_text("`Batch.mask`, `L2`")
    page = (
        "`LInf(0.1).x`\n## A\nA `Batch` has `y` and `batch.axes`.\n## B\n`index` and `LInf.bounds`"
    )
    (tmp_path / "README.md").write_text(page)
    found = {name.removeprefix("toughen.core.") for name in shown(tmp_path) if "." in name}
    assert found == {"LInf", "Batch", "Batch.y", "Batch.axes", "Threat.bounds"}


def record(added):
    old = promised()
    merged = old | {name: now | old.get(name, {}) for name, now in added.items()}
    rows = (f"{json.dumps(n)}: {json.dumps(merged[n], ensure_ascii=False)}" for n in sorted(merged))
    FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")


if __name__ == "__main__":
    reachable = surface()
    record(shown() | {name: reachable[name] for name in sys.argv[1:]})
