"""The file of a whole model: what kind it is, and what it holds."""

import json
import warnings
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from os.path import abspath, expanduser, isfile
from pathlib import Path
from typing import Any, Self

import torch

from ..errors import ToughenError
from .layouts import Shape, sizes_of
from .onnx.ports import Ports
from .onnx.runtime import session_of
from .portable import portable_program, portable_script
from .trees import boosters

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".jit", ".torchscript", ".zip", *PICKLES)
WEIGHTS = (".safetensors", ".ckpt", ".bin")
EXPORT = "export.json"
# By a member that only its archive has, each kind of zipped file.
MARKS = {"_metadata": "sktime", "archive_format": "pt2", "constants.pkl": "TorchScript"}


@dataclass(frozen=True)
class Loaded:
    """A file's module, estimator or session.

    Attributes:
        shape: Of the input, as far as the file declares it. The batch comes first.
        inputs: How many tensors an exported program takes.
        most: The largest batch that an exported program takes.
    """

    model: Any
    shape: Shape | None = None
    inputs: int = 1
    most: int | None = None


@dataclass(frozen=True)
class ModelFile:
    """An ONNX, pt2 or TorchScript file, a pickled module, or a saved estimator or booster."""

    path: Path

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The file that `name` is, or the one in its folder if `toughen export` made that."""
        # Links stay, since a hub's cache links to files that have no suffix.
        path = Path(abspath(expanduser(name)))  # noqa: PTH100
        if name.endswith(".py") or ".py:" in name:
            return None
        if isfile(path / EXPORT):  # noqa: PTH113
            files = (path / f"model{suffix}" for suffix in (".onnx", ".pt2"))
            return next((cls(file) for file in files if file.is_file()), None)
        is_meant = path.suffix.lower() in SUFFIXES + WEIGHTS and not path.is_dir()
        return cls(path) if is_meant or isfile(path) else None  # noqa: PTH113

    @classmethod
    def in_recipe(cls, name: str) -> Self | None:
        """A recipe stores a file by its absolute path. A short name is never one."""
        return cls.named(name) if Path(name).is_absolute() else None

    @property
    def export(self) -> dict[str, Any]:
        """What `toughen export` wrote beside it, if that made it."""
        if not (described := self.path.with_name(EXPORT)).is_file():
            return {}
        try:
            found = dict(json.loads(described.read_text("utf-8")))
        except (ValueError, TypeError, RecursionError) as error:
            raise ToughenError(f"{described} is damaged ({error}); export it again.") from error
        return found if self.path.name in found.get("files", ()) else {}

    @property
    def kind(self) -> str:
        """By its content, except that a file named .onnx or .safetensors is never unpickled."""
        file, members = self.path, set[str]()
        if (suffix := file.suffix.lower()) == ".onnx":
            return "ONNX"
        if suffix != ".safetensors" and zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                members = {Path(name).name for name in archive.namelist()}
        if kind := boosters.kind_of(file):
            return kind
        if kind := next((kind for mark, kind in MARKS.items() if mark in members), None):
            return kind
        if suffix in WEIGHTS:
            raise _weights_alone(file)
        if "data.pkl" in members or suffix in (".pt", ".pth", ".pt2"):
            return "pt2" if suffix == ".pt2" else "torch"
        if set(map(str.lower, file.suffixes)) & set(PICKLES):
            return "pickle"
        raise ToughenError(
            f"{file} is no kind of model that toughen knows. Give an ONNX, pt2 or TorchScript "
            "file, a saved estimator, a folder from save_pretrained, or file.py:name. A booster's "
            "save_model gives what is read of it: XGBoost's JSON or UBJSON, or LightGBM's .txt."
        )

    @property
    def runs_code(self) -> bool:
        """Whether loading it can, as any kind but ONNX and a booster's own file does."""
        is_inert = self.path.is_file() and boosters.kind_of(self.path)
        return self.path.suffix.lower() != ".onnx" and not is_inert

    def load(self) -> Loaded:
        """If it `runs_code`, the caller must have the user's trust."""
        if not self.path.is_file():
            raise ToughenError(f"There is no file {self.path}; fix the model's path.")
        stat = self.path.stat()
        return _loaded(self, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))

    def declared(self) -> tuple[Shape, dict[str, Any]]:
        """The shape of a sample, and facts such as its `features`, as far as the file tells."""
        loaded, export = self.load(), self.export
        model, facts = loaded.model, dict(export.get("facts", {}))
        if (features := getattr(model, "feature_names_in_", None)) is not None:
            facts["features"] = list(map(str, features))
        if isinstance(model, boosters.Booster):
            facts |= {"features": list(model.names)} if model.names else {}
            facts |= {} if model.classes else {"target_kind": "numbers"}
        elif hasattr(model, "__sklearn_tags__") and hasattr(model, "predict"):
            from sklearn.base import is_regressor

            facts |= {"target_kind": "numbers"} if is_regressor(model) else {}
        elif hasattr(model, "get_outputs") and not export:
            outputs = [(o.type, sizes_of(o.shape)[1:]) for o in model.get_outputs()]
            facts["one_number"] = outputs in ([("tensor(float)", ())], [("tensor(float)", (1,))])
            facts |= {"features": names} if (names := Ports(model.get_inputs()).columns) else {}
        return (loaded.shape or ())[1:], facts


@lru_cache(maxsize=1)
def _loaded(file: ModelFile, version: object) -> Loaded:
    """The last file is kept, as a run asks for it often."""
    kind = file.kind
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(deprecated|not writable)")
            loaded = _read(file.path, kind)
    except ToughenError:
        raise
    except Exception as error:  # A pickle can raise anything.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(". ")
        raise ToughenError(
            f"{file.path} can't be loaded as a {kind} file: {cause}. Save it again, and install "
            "whatever it was made with."
        ) from error
    if isinstance(loaded.model, dict) and kind == "torch":
        raise _weights_alone(file.path)
    return loaded


def _read(file: Path, kind: str) -> Loaded:
    if kind == "ONNX":
        return _session(file)
    if kind in boosters.MARKS:
        booster = boosters.load(file, kind)
        return Loaded(booster, (None, booster.width) if booster.width else None)
    if kind == "pt2":
        return _program(file)
    if kind == "TorchScript":
        return Loaded(portable_script(torch.jit.load(file, map_location="cpu")))
    if kind == "torch":
        return Loaded(torch.load(file, map_location="cpu", weights_only=False))
    if kind == "sktime":
        from sktime.base import load

        return Loaded(load(file))
    import joblib

    model = joblib.load(file)
    model = model if hasattr(model, "get_params") else boosters.booster_of(model) or model
    features = getattr(
        model, "width" if isinstance(model, boosters.Booster) else "n_features_in_", None
    )
    return Loaded(model, features and (None, int(features)))


def _session(file: Path) -> Loaded:
    session = session_of(file)
    return Loaded(session, Ports(session.get_inputs()).shape or None)


def _program(file: Path) -> Loaded:
    with file.open("rb") as stream:
        program = torch.export.load(stream)
    names = program.graph_signature.user_inputs
    shape = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"].shape
    batch = shape[0].node.expr if isinstance(shape[0], torch.SymInt) else None
    bounds = program.range_constraints.get(batch)
    most = int(bounds.upper) if bounds is not None and bounds.upper < 2**31 else None
    return Loaded(portable_program(program.module()).cpu(), sizes_of(shape), len(names), most)


def _weights_alone(file: Path) -> ToughenError:
    return ToughenError(
        f"{file} holds weights, and not the network that takes them. Load them into it or, on the "
        f"command line, give its class: toughen audit net.py:Net DATA model.weights={file.name}"
    )
