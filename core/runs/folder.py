"""The files of a run."""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..config import document, yaml_text
from ..errors import ToughenError, listing
from ..runtime.files import FORMAT, check_format, write_text
from . import migrate
from .recipe import Recipe

# No result depends on these, so a run may go on with other values.
FREE_KEYS = ("model.queries_per_second",)
# The commands whose folders hold a model of their own.
TRAINING = ("run", "harden")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(expanduser(path))
        self.recipe_file = self.path / "recipe.yaml"
        self.identity_file = self.path / "run.json"
        self.checkpoint_file = self.path / "resume.safetensors"
        self.model_file = self.path / "model.safetensors"
        self.manifest_file = self.path / "manifest.parquet"
        self.seen_file = self.path / "seen.safetensors"
        self.fingerprint_file = self.path / "fingerprint.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.results_file = self.path / "results.json"
        self.samples_file = self.path / "samples.csv"
        self.adversarial_file = self.path / "adversarial.csv"
        self.examples_file = self.path / "examples.safetensors"
        self.explanations_file = self.path / "explanations.safetensors"
        self.sentences_file = self.path / "sentences.json"
        self.unfinished_file = self.path / "unfinished.json"
        self.scratch = self.path / "unfinished"
        self.report_file = self.path / "report.html"
        self.hardened = self.path / "hardened"

    @property
    def twin(self) -> "RunFolder":
        """Where its baseline lies: the model as it came, or the same run without its defence."""
        return RunFolder(self.path / "baseline")

    def of_evaluation(self) -> set[str]:
        """The names of all that evaluating, as against training, puts into the folder."""
        files = (self.fingerprint_file, self.results_file, self.samples_file, self.examples_file)
        more = (self.explanations_file, self.sentences_file, self.unfinished_file, self.scratch)
        last = (
            self.adversarial_file,
            self.report_file,
            self.twin.path,
            self.outcomes_file(1).parent,
        )
        return {path.name for path in (*files, *more, *last)}

    def outcomes_file(self, number: int) -> Path:
        """The per-sample outcomes of an evaluation, counted from 1."""
        return self.path / "evaluations" / f"{number}.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with exclusively(self.path, self.identity_file, "run"):
            for draft in self.path.glob("**/.*.partial"):  # Left by a process that was killed.
                draft.unlink()
            yield

    def claim(self, recipe: Recipe, identity: Mapping[str, Any]) -> None:
        """Store the recipe, unless the folder belongs to another recipe, code or data."""
        if self.identity_file.exists():
            stored = self.identity()
            values = recipe.completed(stored["recipe"])
            changes = differences(values, recipe.values)
            # Defaults follow the data, so new data is the cause unless it was read in a new way.
            read_anew = any(change.startswith(("its data.", "its seed")) for change in changes)
            if stored["data"] != identity["data"] and not read_anew:
                raise ToughenError(
                    f"{self.path} holds a run whose data differed from this one's: "
                    f"{_data_change(stored['parts'], identity['parts'])}. Restore the data, or "
                    "choose another --out."
                )
            if changes:
                raise ToughenError(
                    f"{self.path} holds a run of another recipe: {listing(changes, 5)}. Choose "
                    "another --out, or use `toughen eval` to evaluate that run again. `audit` and "
                    "`harden` also take --overwrite."
                )
            if changed := [key for key, now in identity.items() if stored.get(key, now) != now]:
                raise ToughenError(
                    f"{self.path} holds a run whose {changed[0]} differed from this one's. "
                    "Restore what changed, or choose another --out. `audit` and `harden` also take "
                    "--overwrite."
                )
            is_in_place = values["data"].get("path") == recipe.values["data"].get("path")
            if is_in_place and self.recipe_file.exists():
                return
        write_json(self.identity_file, {"format": FORMAT, **identity, "recipe": recipe.values})
        write_text(self.recipe_file, yaml_text.dump({"format": FORMAT, **recipe.values}))

    def clear(self) -> None:
        """Remove what a command wrote, so that the folder can take another model's results."""
        own = [path for name, path in vars(self).items() if name != "path"]
        own += [self.twin.path, self.outcomes_file(1).parent]
        for path in sorted(own, key=self.identity_file.__eq__):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def requests(self) -> set[str]:
        """Those for which an evaluation has been stored or begun."""
        found = {evaluation["request"] for evaluation in self.evaluations()}
        if self.unfinished_file.exists():
            found.add(read_json(self.unfinished_file, "request")["request"])
        return found | {path.name for path in self.scratch.glob("*")}

    @contextmanager
    def evaluating(self, request: str) -> Iterator[int]:
        """The number of evaluations before this request. One that was cut short keeps its own."""
        earlier = len(self.evaluations())
        if self.unfinished_file.exists():
            stored = read_json(self.unfinished_file, "request")
            earlier = stored["earlier"] if stored["request"] == request else earlier
        write_json(self.unfinished_file, {"format": FORMAT, "request": request, "earlier": earlier})
        yield earlier
        self.unfinished_file.unlink()

    def identity(self) -> dict[str, Any]:
        with _damage_explained(self.identity_file):
            return migrate.identity(read_json(self.identity_file, "recipe"))

    def require_model(self) -> None:
        if not self.recipe_file.is_file():
            raise ToughenError(f"{self.path} isn't a run folder; give one that `toughen run` made.")
        self.identity()
        if not self.model_file.is_file():
            raise ToughenError(
                f"The run in {self.path} hasn't finished training; repeat its command to resume it."
            )

    def document(self) -> document.Document:
        """The recipe of its model. A hardened file takes the place of the one that it was."""
        written = read_document(str(self.recipe_file))
        name = Path(str(written["model"].get("name")))
        if name.is_absolute() and (file := self.hardened / name.name).is_file():
            written["model"]["name"] = str(file.absolute())
        return written

    def model_keys(self) -> dict[str, Any]:
        """The `model` section by which another recipe takes this folder's model."""
        self.require_model()
        return dict(self.document()["model"], weights=str(self.model_file), weights_prefix=None)

    def results(self) -> dict[str, Any] | None:
        if not self.results_file.exists():
            return None
        with _damage_explained(self.results_file):
            return migrate.results(read_json(self.results_file, "evaluations"))

    def evaluations(self) -> list[dict[str, Any]]:
        return list((self.results() or {}).get("evaluations", []))

    def sentences(self) -> list[dict[str, Any]]:
        if not self.sentences_file.exists():
            return []
        return list(migrate.sentences(read_json(self.sentences_file, "sentences"))["sentences"])

    def history(self) -> list[dict[str, Any]]:
        if not self.metrics_file.exists():
            return []
        with _damage_explained(self.metrics_file):
            return [json.loads(line) for line in self.metrics_file.read_text("utf-8").splitlines()]

    def write_history(self, history: Sequence[Mapping[str, Any]]) -> None:
        write_text(self.metrics_file, "".join(f"{json.dumps(epoch)}\n" for epoch in history))


def read_document(recipe: str) -> document.Document:
    """The recipe of this name or file, which may be one that a run stored."""
    return migrate.document(document.read(recipe))


@contextmanager
def exclusively(path: Path, marker: Path, kind: str) -> Iterator[None]:
    """Make a folder if need be, and keep other processes from writing to it."""
    if path.is_file() or (not marker.exists() and any(path.glob("[!.]*"))):
        raise ToughenError(f"{path} exists and isn't a {kind} folder; choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise ToughenError(
            f"Another process is writing to {path}; wait for it, or choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _data_change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    if old["classes"] != new["classes"]:
        return f"its classes were {listing(old['classes'])}, and are now {listing(new['classes'])}"
    for part in ("train", "test"):
        if old[part] != new[part]:
            return f"it had {old[part]:,} {part} samples, and there are now {new[part]:,}"
    part = "train" if old["test_sha256"] == new["test_sha256"] else "test"
    return f"the values, labels or order of the {part} samples have changed"


def is_run_of(stored: Mapping[str, Any], recipe: Recipe, identity: Mapping[str, Any]) -> bool:
    """Whether a `run.json` is of this recipe, code and data."""
    if any(stored.get(key) != value for key, value in identity.items()):
        return False
    return not differences(recipe.completed(stored["recipe"]), recipe.values)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The settings in which two recipes differ.

    The data's path and what was guessed about it don't count, since its hash is compared.
    """
    guessed = [f"data.{key}" for key in (*old["guessed"], *new["guessed"])]
    return changed_keys(old, new, ignored={"guessed", "data.path", *guessed, *FREE_KEYS})


def changed_keys(
    old: Mapping[str, Any], new: Mapping[str, Any], ignored: Collection[str] = (), prefix: str = ""
) -> list[str]:
    """A phrase for each. Of two different components, only the names are compared."""
    found = []
    for key, before in old.items():
        after = new.get(key)
        if f"{prefix}{key}" in ignored:
            continue
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            is_alike = before.get("name") == after.get("name") or f"{key}.name" in ignored
            compared = dict.fromkeys(after) | dict(before)
            if not is_alike:
                compared = {"name": before.get("name")}
            found += changed_keys(compared, after, ignored, f"{prefix}{key}.")
        elif before != after:
            found.append(f"its {prefix}{key} is {before} and not {after}")
    return found


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, expected: str) -> dict[str, Any]:
    with _damage_explained(path):
        stored = dict(json.loads(path.read_text("utf-8")))
    check_format(stored, path)
    if expected not in stored:
        raise ToughenError(f"{path} is damaged, for it has no {expected}; restore it.")
    return stored


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError, RecursionError) as error:
        raise ToughenError(f"{path} is missing or damaged ({error}); restore it.") from error
