"""Writes a run's model in a form that needs no toughen, once that gives the run's own logits."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.export import Dim

from ..data.tokens import language
from ..errors import ToughenError
from ..models.calling import as_logits, as_outputs, call, left_out, placement, takes
from ..models.devices import on_device
from ..models.hooks import Hooks
from ..models.onnx.runtime import session_of
from ..models.own_precision import as_it_runs
from ..runtime.devices import CPU
from ..runtime.files import FORMAT, read_tensors, write_text
from ..runtime.precision import tf32
from ..task import is_classification
from .channels import channel_names
from .folder import RunFolder, read_json, write_json
from .loading import Trained
from .trust import Code, remember

Format = Literal["onnx", "pt2", "hf"]
Inputs = dict[str, Tensor]
Reloaded = Callable[[Inputs], Tensor]

# The facts that name a table's columns, by which an audit of the export reads its data.
COLUMNS = ("header", "names", "schema", "has_header")
DESCRIPTION = "export.json"
TOLERANCE = 1e-3


class Plain(nn.Module):
    """The model as a function from tensors, in the order of `names`, to logits or other outputs."""

    def __init__(self, model: nn.Module, names: Sequence[str], mask: str, classes: bool) -> None:
        super().__init__()
        self.model, self.names, self.mask, self.classes = model, list(names), mask, classes

    def forward(self, *tensors: Tensor) -> Tensor:
        x, *others = tensors
        extras = dict(zip(self.names[1:], others, strict=True))
        mask = extras.pop(self.mask, None)
        read = as_logits if self.classes else as_outputs
        return read(call(self.model, x, mask, extras), x.shape[0])


def export(
    folder: RunFolder, form: Format, out: Path | None, trust: bool, device: torch.device = CPU
) -> dict[str, Any]:
    """Returns what `export.json` says of the files. Nothing is written unless they are right.

    They are traced on the CPU, so that they load anywhere, and compared with the model on `device`.
    """
    trained, out = Trained.open(folder, trust), Path(expanduser(out or folder.path / form))
    if out.is_file() or (any(out.glob("*")) and not (out / DESCRIPTION).exists()):
        raise ToughenError(f"{out} exists and isn't an earlier export; choose another --out.")
    if not folder.examples_file.exists():
        raise ToughenError(f"{folder.path} hasn't been evaluated; finish it with `toughen run`.")
    plain, inputs, time = _examples(folder, trained)
    task = {} if is_classification(trained.task) else {"task": trained.recipe.values["task"]}
    out.parent.mkdir(parents=True, exist_ok=True)
    # The length is left open where the model allows that. Tokens come in no one length.
    choices = [time, {}] if time and inputs[plain.names[0]].is_floating_point() else [time]
    for free in choices:
        with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as name:
            try:
                error = _written(plain, form, inputs, free, Path(name), device)
            except ToughenError:
                if free is choices[-1]:
                    raise
                continue
            described = {
                "format": FORMAT,
                "export": form,
                "classes": trained.classes,
                **task,
                "adapter": trained.recipe.values["adapter"],
                "facts": {k: v for k, v in trained.facts.items() if type(v) is int or k in COLUMNS},
                "channels": channel_names(trained.facts) or None,
                "inputs": {key: _shape(x, free.get(key)) for key, x in inputs.items()},
                "largest_error": error,
                "files": sorted(file.name for file in Path(name).iterdir()),
            }
            write_json(Path(name) / DESCRIPTION, described)
            _move_in(Path(name), out)
            break
    if form == "pt2":
        remember(Code("model", str(out), {}, pickle=out / "model.pt2"))
    return described | {"folder": out}


def _move_in(new: Path, out: Path) -> None:
    """Replace the files of an earlier export, and no others."""
    out.mkdir(exist_ok=True)
    earlier = read_json(out / DESCRIPTION, "files")["files"] if any(out.iterdir()) else []
    stale = [f for f in out.iterdir() if f.name in earlier and not (new / f.name).exists()]
    # The description goes first, so that a folder left half full is known as an export.
    for file in sorted(new.iterdir(), key=lambda file: file.name != DESCRIPTION):
        file.replace(out / file.name)
    for file in stale:
        file.unlink()


def _examples(folder: RunFolder, trained: Trained) -> tuple[Plain, Inputs, dict[str, int]]:
    """The model as a function, its stored test inputs by name, and the time axis of each."""
    model = trained.model.requires_grad_(False)
    stored, facts = read_tensors(folder.examples_file)
    x, mask, axes = stored["clean"], stored.get("mask"), facts["axes"] or ""
    extras = {k.removeprefix("extras/"): v for k, v in stored.items() if k.startswith("extras/")}
    with left_out() as unused:
        call(running := as_it_runs(model), x, mask, extras)
    first, second = ("x", "mask") if x.is_floating_point() else language().input_names
    inputs = {first: x}
    if mask is not None and takes(model, "mask") and "mask" not in unused:
        inputs[second] = mask if x.is_floating_point() else mask.long()
    inputs |= extras
    time = {}
    if axes in ("T", "CT", "TC"):
        steps = x.shape[1 + axes.index("T")]
        time = {key: 1 for key, value in inputs.items() if value.shape[1:] == (steps,)}
        time[first] = 1 + axes.index("T")
    plain = Plain(running, list(inputs), second, is_classification(trained.task))
    return plain.eval(), inputs, time


def _written(
    plain: Plain,
    form: Format,
    inputs: Inputs,
    time: dict[str, int],
    out: Path,
    device: torch.device,
) -> float:
    """Write the files, read them back, and return the largest error of a logit."""
    trials = list(_trials(inputs, time))
    shapes = tuple(dict.fromkeys((0, time.get(key, 0)), Dim.DYNAMIC) for key in inputs)
    try:
        with _quiet():
            reloaded = WRITERS[form](plain, tuple(trials[0].values()), (shapes,), out)
            with torch.no_grad():
                theirs = [reloaded(trial) for trial in trials]
            pairs = list(zip(theirs, _answers(plain, trials, device), strict=True))
    except (ToughenError, OSError):
        raise
    except Exception as error:  # The exporters and the runtime raise many kinds.
        while error.__cause__ is not None:
            error = error.__cause__  # type: ignore[assignment]
        raise ToughenError(
            f"This model can't be exported as {form}: {str(error).strip().splitlines()[0]} Try "
            "another --format."
        ) from error
    found = torch.cat([(theirs - ours).abs().flatten() for theirs, ours in pairs]).max().item()
    if not found <= TOLERANCE * max(1.0, *(ours.abs().max().item() for _, ours in pairs)):
        raise ToughenError(
            f"As {form}, the model's logits differ from the run's by up to {found:.2g}, so nothing "
            "was written. Try another --format."
        )
    if form != "hf":
        for name, text in Hooks.of(plain.model).export_files().items():
            write_text(out / name, text)
    return found


@torch.no_grad()
def _answers(plain: Plain, trials: list[Inputs], device: torch.device) -> list[Tensor]:
    with on_device(plain, device), tf32(False):
        place = placement(plain)[0] or CPU
        return [plain(*(x.to(place) for x in trial.values())).cpu() for trial in trials]


def _trials(inputs: Inputs, time: dict[str, int]) -> Iterator[Inputs]:
    """The samples in batches of several sizes and lengths. The first is the one that is traced."""
    n = len(next(iter(inputs.values())))
    for size, cut in ((max(n, 2), 0.0), (1, 0.0), (7, 0.5), (3, 0.2)):
        trial = {key: x[torch.arange(size) % n] for key, x in inputs.items()}
        for key, dim in time.items():
            steps = trial[key].shape[dim]
            trial[key] = trial[key].narrow(dim, 0, steps - int(cut * steps)).contiguous()
        yield trial


def _shape(x: Tensor, time: int | None) -> dict[str, Any]:
    sizes = ["batch", *("steps" if dim == time else n for dim, n in enumerate(x.shape) if dim)]
    return {"dtype": str(x.dtype).removeprefix("torch."), "shape": sizes}


def _pt2(plain: Plain, example: tuple[Tensor, ...], shapes: Any, out: Path) -> Reloaded:
    with _open_ended_recurrence():
        program = torch.export.export(plain, example, dynamic_shapes=shapes)
    # Otherwise the file would hold test samples, and pickle them.
    program.example_inputs = None
    torch.export.save(program, out / "model.pt2")
    module = torch.export.load(out / "model.pt2").module()
    return lambda inputs: module(*inputs.values())


def _onnx(plain: Plain, example: tuple[Tensor, ...], shapes: Any, out: Path) -> Reloaded:
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    except ModuleNotFoundError as error:
        raise ToughenError(
            f"ONNX needs {error.name}, which isn't installed. In toughen's checkout, run: "
            'pip install ".[export]"'
        ) from error
    names: dict[str, Any] = {
        "input_names": plain.names,
        "output_names": ["logits" if plain.classes else "outputs"],
    }
    program = torch.onnx.export(plain, example, dynamic_shapes=shapes, verbose=False, **names)
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Each node holds a traceback, with its paths.
    program.save(out / "model.onnx")
    session = session_of(out / "model.onnx")
    return lambda xs: torch.from_numpy(session.run(None, {k: x.numpy() for k, x in xs.items()})[0])


def _hf(plain: Plain, example: tuple[Tensor, ...], shapes: Any, out: Path) -> Reloaded:
    if (save := Hooks.of(plain.model).save_hf) is None:
        raise ToughenError(
            "Only a model that came from transformers has a form for from_pretrained; choose "
            "--format onnx or --format pt2."
        )
    reloaded = Plain(save(out), plain.names, plain.mask, plain.classes).eval()
    return lambda inputs: reloaded(*inputs.values())


WRITERS = {"onnx": _onnx, "pt2": _pt2, "hf": _hf}


@contextmanager
def _open_ended_recurrence() -> Iterator[None]:
    """Without this, tracing unrolls an LSTM over the example's own number of steps."""
    try:
        from torch.export._patches import register_lstm_while_loop_decomposition

        # The operator remembers how it was last traced, whatever is registered since.
        remembered = torch.ops.aten.lstm.input._dispatch_cache
    except (ImportError, AttributeError):  # Both are private. The export is checked either way.
        yield
        return
    remembered.clear()
    try:
        with register_lstm_while_loop_decomposition():
            yield
    finally:
        remembered.clear()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters log pages about their own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
