"""The file of a whole model: what kind it is, and what it holds."""

import json
import warnings
import zipfile
from dataclasses import dataclass, field
from functools import lru_cache
from os.path import abspath, expanduser, isfile
from pathlib import Path
from typing import Any

import torch

from toughen.core import ToughenError

from ..extras import first_line, needing

PICKLES = (".pkl", ".pickle", ".joblib", ".sav")
SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".jit", ".torchscript", ".zip", *PICKLES)
WEIGHTS = (".safetensors", ".ckpt", ".bin")
EXPORT = "export.json"

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Loaded:
    """A file's module, estimator or session.

    Attributes:
        shape: Of the input, as far as the file declares it. The batch comes first.
        inputs: How many tensors an exported program takes.
        export: What `toughen export` wrote beside it, if that made it.
    """

    model: Any
    shape: Shape | None = None
    inputs: int = 1
    export: dict[str, Any] = field(default_factory=dict)


def model_file(name: str) -> Path | None:
    """The file that `name` is, or the one in its folder if `toughen export` made that."""
    # Links stay, since a hub's cache links to files that have no suffix.
    path = Path(abspath(expanduser(name)))  # noqa: PTH100
    if name.endswith(".py") or ".py:" in name:
        return None
    if isfile(path / EXPORT):  # noqa: PTH113
        files = (path / f"model{suffix}" for suffix in (".onnx", ".pt2"))
        return next((file for file in files if file.is_file()), None)
    is_file = isfile(path) or (path.suffix.lower() in SUFFIXES + WEIGHTS and not path.is_dir())  # noqa: PTH113
    return path if is_file else None


def load(file: Path) -> Loaded:
    """The caller must have the user's trust. The last file is kept, as a run asks for it often."""
    if not file.is_file():
        raise ToughenError(f"There is no file {file}; fix the model's path.")
    stat = file.stat()
    return _loaded(file, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))


def export_of(file: Path) -> dict[str, Any]:
    if not (described := file.with_name(EXPORT)).is_file():
        return {}
    try:
        found = dict(json.loads(described.read_text("utf-8")))
    except (ValueError, TypeError, RecursionError) as error:
        raise ToughenError(f"{described} is damaged ({error}); export the run again.") from error
    return found if file.name in found.get("files", ()) else {}


def kind_of(file: Path) -> str:
    """By its content, except that a file named .onnx or .safetensors is never unpickled."""
    suffix = file.suffix.lower()
    if suffix == ".onnx":
        return "ONNX"
    if suffix == ".safetensors":
        raise _weights_alone(file)
    members = set()
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            members = {Path(name).name for name in archive.namelist()}
    marks = {"_metadata": "sktime", "archive_format": "pt2", "constants.pkl": "TorchScript"}
    if kind := next((kind for mark, kind in marks.items() if mark in members), None):
        return kind
    if suffix in WEIGHTS:
        raise _weights_alone(file)
    if "data.pkl" in members or suffix in (".pt", ".pth", ".pt2"):
        return "pt2" if suffix == ".pt2" else "torch"
    if {suffix.lower() for suffix in file.suffixes} & set(PICKLES):
        return "pickle"
    raise ToughenError(
        f"{file} is no kind of model that toughen knows. Give an ONNX, pt2 or TorchScript file, a "
        "saved estimator, a folder from save_pretrained, or file.py:name."
    )


@lru_cache(maxsize=1)
def _loaded(file: Path, version: object) -> Loaded:
    kind = kind_of(file)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(deprecated|not writable)")
            model, shape, inputs = _read(file, kind)
    except ToughenError:
        raise
    except Exception as error:  # A pickle can raise anything.
        raise ToughenError(
            f"{file} can't be loaded as a {kind} file: {first_line(error)} Save it again, and "
            "install whatever it was made with."
        ) from error
    if isinstance(model, dict) and kind == "torch":
        raise _weights_alone(file)
    return Loaded(model, shape, inputs, export_of(file))


def _read(file: Path, kind: str) -> tuple[Any, Shape | None, int]:
    if kind == "ONNX":
        with needing("export"):
            import onnxruntime
        model = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        return model, _sizes(model.get_inputs()[0].shape) or None, 1
    if kind == "pt2":
        with file.open("rb") as stream:
            program = torch.export.load(stream)
        names = program.graph_signature.user_inputs
        first = next(node for node in program.graph.nodes if node.name == names[0])
        return program.module(), _sizes(first.meta["val"].shape), len(names)
    if kind == "TorchScript":
        return torch.jit.load(file, map_location="cpu"), None, 1
    if kind == "torch":
        return torch.load(file, map_location="cpu", weights_only=False), None, 1
    if kind == "sktime":
        from sktime.base import load as load_saved

        return load_saved(file), None, 1
    import joblib

    model = joblib.load(file)
    features = getattr(model, "n_features_in_", None)
    return model, features and (None, int(features)), 1


def _sizes(declared: Any) -> Shape:
    return tuple(size if type(size) is int and size > 0 else None for size in declared)


def _weights_alone(file: Path) -> ToughenError:
    return ToughenError(
        f"{file} holds weights, and not the network that takes them. Give its class as the model, "
        f"as in: toughen audit net.py:Net DATA model.weights={file.name}"
    )


def declared(model: str) -> tuple[Shape, dict[str, Any]]:
    """The shape of a sample, and facts such as its `features`, if the model's file tells them."""
    # A recipe stores a file by its absolute path. A short name is no file, whatever lies about.
    if not Path(model).is_absolute() or (file := model_file(model)) is None:
        return (), {}
    loaded = load(file)
    facts = dict(loaded.export.get("facts", {}))
    if (features := getattr(loaded.model, "feature_names_in_", None)) is not None:
        facts["features"] = [str(name) for name in features]
    if hasattr(loaded.model, "__sklearn_tags__") and hasattr(loaded.model, "predict"):
        from sklearn.base import is_regressor

        facts |= {"target_kind": "numbers"} if is_regressor(loaded.model) else {}
    elif hasattr(loaded.model, "get_outputs") and not loaded.export:
        outputs = [(o.type, _sizes(o.shape)[1:]) for o in loaded.model.get_outputs()]
        facts["one_number"] = outputs in ([("tensor(float)", ())], [("tensor(float)", (1,))])
    return (loaded.shape or ())[1:], facts


def is_published(model: str, own: Any) -> bool:
    """Whether a name is a hub's or a saved folder's. `own` are an adapter's short names."""
    return bool(model) and model not in own and ":" not in model and not model_file(model)
