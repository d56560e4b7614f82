"""The form in which a model came, and how its trained weights go back into that."""

import pickle
import re
import shutil
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import ToughenError, listing
from ..models.black_box import box_in
from ..models.files import EXPORT, ModelFile
from ..models.onnx.model import onnx_in
from ..models.onnx.training import layer_weights, write_weights
from ..models.trees.boosters import Booster
from . import heads
from .checkpoints import read_checkpoint, rewrite_checkpoint
from .recipe import Recipe, components_in
from .weights import WRAPPERS

Keys = dict[str, Any]
CHECKPOINT = re.compile(r"[\w./~-]+\.(?:pt|pth|ckpt|safetensors|bin|tar)\b")
# In a published network's folder: its weights, and what would still hold the old model.
SHARDS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
STALE = (
    r".*\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|onnx|onnx_data|tflite|gguf)(\.index\.json)?"
)


class Form(ABC):
    """`files` hold its weights, and `notes` say what the user should know about them."""

    files: Sequence[Path] = ()
    notes: Sequence[str] = ()

    def unplaced(self, model: nn.Module) -> list[nn.Parameter]:
        """The parameters that the files have no place for, and which therefore mustn't change."""
        return []

    @abstractmethod
    def write(self, model: nn.Module, folder: Path) -> Keys:
        """Write the model's files. Returns the `model` keys that load them."""


def form_of(recipe: Recipe, model: nn.Module) -> Form:
    """`model` is as the recipe builds it, before any training."""
    keys = recipe.values["model"]
    if path := recipe.model_file:
        return (TreesFile if box_in(model) else WholeFile)(ModelFile(path))
    if "weights" in keys:
        return Checkpoints.of(model, [Path(keys["weights"])])
    if heads.is_published(recipe):
        source = heads.hub_of(recipe).files(keys["name"])
        if source.is_file():
            return Checkpoints.of(model, [source])
        files = sorted(file for file in source.iterdir() if file.is_file())
        shards = ([f for f in files if re.fullmatch(name, f.name)] for name in SHARDS)
        weights = next(filter(None, shards), [])
        index = f"{re.sub(r'-[0-9]+-of-[0-9]+', '', weights[0].name)}.index.json" if weights else ""
        beside = [f for f in files if f.name == index or not re.fullmatch(STALE, f.name)]
        return Checkpoints.of(model, weights, beside)
    for path in _named_by_code(recipe):
        with suppress(ToughenError):
            return Checkpoints.of(model, [path], by_code=True)
    return StateDict()


class Slot(NamedTuple):
    """A stored tensor. `prefix` is what its key has before the part that the model's key shares."""

    file: Path
    key: str
    shared: int
    prefix: str


@dataclass
class Checkpoints(Form):
    """Files of weights. A tensor's place is found by its values, since loading may rename it.

    Attributes:
        places: By the model's own keys.
        beside: The other files of a published network's folder.
        prefix: The `model.weights_prefix` of a file that the model's code had loaded itself.
    """

    files: Sequence[Path] = ()
    places: dict[str, list[Slot]] = field(default_factory=dict)
    beside: Sequence[Path] = ()
    prefix: str | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        model: nn.Module,
        files: Sequence[Path],
        beside: Sequence[Path] = (),
        by_code: bool = False,
    ) -> "Checkpoints":
        found = cls(files, _places(model.state_dict(), files), beside)
        names = {weight: name for name, weight in model.named_parameters()}
        lacking = found.unplaced(model)
        if 2 * sum(map(Tensor.numel, lacking)) > sum(map(Tensor.numel, names)):
            raise ToughenError(
                f"Most of the model's weights aren't stored as they are in "
                f"{listing(map(str, files)) or 'its folder'}, so new ones couldn't go back there. "
                "Save its state_dict, and give that as model.weights."
            )
        if lacking:
            rest = listing((names[weight] for weight in lacking), 3)
            found.notes.append(f"Its files have no place for {rest}, so those stay as they are.")
        if by_code:
            prefixes = Counter(own[0].prefix for own in found.places.values())
            found.prefix = prefixes.most_common(1)[0][0] or None
        return found

    def unplaced(self, model: nn.Module) -> list[nn.Parameter]:
        named = model.named_parameters(remove_duplicate=False)
        placed = {weight for name, weight in named if name in self.places}
        return [weight for weight in model.parameters() if weight not in placed]

    def write(self, model: nn.Module, folder: Path) -> Keys:
        state = model.state_dict()
        for file in self.files:
            pairs = ((place, state[name]) for name, own in self.places.items() for place in own)
            new = {place.key: value for place, value in pairs if place.file == file}
            rewrite_checkpoint(file, new, folder / file.name)
        for file in self.beside:
            shutil.copyfile(file, folder / file.name)
        if self.beside:
            return {"name": str(folder)}
        prefix = {"weights_prefix": self.prefix} if self.prefix else {}
        return {"weights": str(folder / self.files[0].name), **prefix}


class StateDict(Form):
    notes = (
        "The model's code names no file that holds its weights, so they come back as a state dict.",
    )

    def write(self, model: nn.Module, folder: Path) -> Keys:
        torch.save(model.state_dict(), file := folder / "state_dict.pt")
        return {"weights": str(file)}


@dataclass
class WholeFile(Form):
    """An ONNX, pt2 or TorchScript file, or a pickled module."""

    file: ModelFile

    def write(self, model: nn.Module, folder: Path) -> Keys:
        source, network = self.file.path, model.get_submodule("network")
        if self.file.kind == "ONNX":
            write_weights(source, layer_weights(onnx_in(model)[0].network), folder)
        else:
            with warnings.catch_warnings(action="ignore"):
                WRITERS[self.file.kind](source, network.state_dict(), folder / source.name)
        exported = [EXPORT, *self.file.export["files"]] if self.file.export else []
        for file in (source.with_name(Path(name).name) for name in ("tokenizer.json", *exported)):
            if file.is_file() and not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
        return {"name": str(folder / source.name), "weights": None}


@dataclass
class TreesFile(Form):
    """A booster's own file, or a pickled estimator or booster."""

    file: ModelFile

    def write(self, model: nn.Module, folder: Path) -> Keys:
        box, target = box_in(model), folder / self.file.path.name
        assert box is not None
        if self.file.kind != "pickle":
            target.write_bytes(box._source.inner.as_file(self.file.path))
        else:
            inner = box._source.inner
            target.write_bytes(pickle.dumps(inner.inner if isinstance(inner, Booster) else inner))
        return {"name": str(target), "weights": None}


def _script(source: Path, state: Mapping[str, Tensor], target: Path) -> None:
    extras = _extra_files(source)
    module = torch.jit.load(source, map_location="cpu", _extra_files=extras)
    module.load_state_dict(state)
    torch.jit.save(module, target, _extra_files=extras)


@torch.no_grad()
def _program(source: Path, state: Mapping[str, Tensor], target: Path) -> None:
    extras = _extra_files(source)
    with source.open("rb") as old, target.open("wb") as new:
        program = torch.export.load(old, extra_files=extras)
        for key, tensor in program.state_dict.items():
            tensor.copy_(state[key])
        torch.export.save(program, new, extra_files=extras)


def _module(source: Path, state: Mapping[str, Tensor], target: Path) -> None:
    module = torch.load(source, map_location="cpu", weights_only=False)
    module.load_state_dict(state)
    torch.save(module, target)


def _pickle(source: Path, state: Mapping[str, Tensor], target: Path) -> None:
    import joblib

    (module := joblib.load(source)).load_state_dict(state)
    target.write_bytes(pickle.dumps(module))  # Both joblib and pickle read that.


WRITERS = {"TorchScript": _script, "pt2": _program, "torch": _module, "pickle": _pickle}


def _extra_files(source: Path) -> dict[str, Any]:
    with zipfile.ZipFile(source) as archive:
        paths = (name.split("/", 2) for name in archive.namelist())
        return {path[2]: "" for path in paths if path[1:2] == ["extra"]}


def _named_by_code(recipe: Recipe) -> Iterator[Path]:
    """The checkpoints that the model's source or its keys name, and which it may load itself."""
    code = components_in(recipe.values)["model"]
    for source in code.files():
        for name in CHECKPOINT.findall(f"{code.arguments} {source.read_text('utf-8', 'replace')}"):
            paths = (Path(name).expanduser(), source.parent / name.lstrip("/"))
            yield from filter(Path.is_file, paths)


def _places(state: Mapping[str, Tensor], files: Sequence[Path]) -> dict[str, list[Slot]]:
    """Of equal tensors, the one with the most similar key, in the set that has most of them."""
    stored = defaultdict[object, list[tuple[Path, str, Tensor]]](list)
    for file in files:
        for key, tensor in read_checkpoint(file).items():
            stored[tensor.shape].append((file, key, tensor))
    options = {
        name: [
            _place(name, file, key)
            for file, key, tensor in stored[value.shape]
            if _equal(tensor, value)
        ]
        for name, value in state.items()
    }
    votes = Counter(place.prefix for own in options.values() for place in own)
    ranked = [(p.shared, votes[p.prefix], name, p) for name, own in options.items() for p in own]
    found, best, owners = defaultdict(list), dict[str, object](), dict[object, int]()
    for shared, count, name, place in sorted(ranked, key=lambda item: item[:2], reverse=True):
        value = state[name]
        if not (shared or value.unique().numel() > 1):
            continue  # Zeros of the same shape may as well be an optimiser's.
        is_free = owners.get(place[:2], value.data_ptr()) == value.data_ptr()
        if is_free and best.setdefault(name, (shared, count)) == (shared, count):
            found[name].append(place)
            owners[place[:2]] = value.data_ptr()
    return dict(found)


def _equal(stored: Tensor, value: Tensor) -> bool:
    """The first few values rule out most."""
    pairs = (stored.flatten()[:8], value.flatten()[:8]), (stored, value)
    return all(theirs.to(ours).equal(ours) for theirs, ours in pairs)


def _place(name: str, file: Path, key: str) -> Slot:
    ours, theirs = (WRAPPERS.sub("", text).split(".") for text in (name, key))
    pairs = zip(reversed(ours), reversed(theirs), strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return Slot(file, key, shared, ".".join(theirs[: len(theirs) - shared]))
