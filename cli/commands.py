"""The commands. Each imports the engine only when it runs, so that --help and ls are instant."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toughen.core.config import catalogue
from toughen.core.errors import ToughenError, is_out_of_memory

from .streams import tolerate_any_character

if TYPE_CHECKING:
    import torch

    from toughen.core.runs.gate import Requirement
    from toughen.core.runs.workflow import Done

app = typer.Typer(
    help="Train classifiers to withstand adversarial inputs, and measure how well they do.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, typer.Argument(help="A name from `toughen ls`, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as method=trades or threat.eps=8/255."),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder to write.")]
Trust = Annotated[
    bool,
    typer.Option(
        "--trust",
        help="Run code or unpickle a model that a run, an export or a recipe names, though you "
        "haven't named it before.",
    ),
]
Log = Annotated[
    list[str] | None,
    typer.Option(metavar="TRACKER", help="Also log to a tracker, such as tensorboard or wandb."),
]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace what this command left in --out for another model."),
]
Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="robust=0.7",
        help="Exit 1 unless the 95% interval of this accuracy, robust or clean, lies at or above "
        "the number (for another task, a figure such as robust.rmse=22), and no warning casts "
        "doubt on it.",
    ),
]
AllowDoubt = Annotated[
    bool,
    typer.Option(
        "--allow-doubt",
        help="Let a figure pass despite a doubt. A trivial model, a budget of 0 and training "
        "samples still fail.",
    ),
]


def main() -> None:
    tolerate_any_character()
    app(prog_name="toughen")


@contextmanager
def _explained() -> Iterator[None]:
    """What a user can fix ends with one message and exit code 2."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        print(
            "Error: The memory ran out. Use less data, smaller samples or a smaller model.",
            file=sys.stderr,
        )
        raise typer.Exit(2) from None
    except (ToughenError, OSError) as error:
        from .display import printable

        remedy = (
            "" if isinstance(error, ToughenError) else ". Check the path, its rights and the disk."
        )
        print(printable(f"Error: {error}{remedy}"), file=sys.stderr)
        raise typer.Exit(2) from None


@contextmanager
def _resumable() -> Iterator[None]:
    """Ctrl-C and SIGTERM unwind alike, which frees the lock and restores the terminal."""

    def stop(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except KeyboardInterrupt as stopped:
        print("Stopped. Repeat the command to go on from what was saved.", file=sys.stderr)
        raise typer.Exit(128 + (stopped.args or [signal.SIGINT])[0]) from None
    finally:
        signal.signal(signal.SIGTERM, before)


@app.command()
def run(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    trust: Trust = False,
    log: Log = None,
    baseline: Annotated[
        bool,
        typer.Option("--baseline", help="Also train without the defence, and say what it gained."),
    ] = False,
) -> None:
    """Train, evaluate and write the report. Run it again to resume."""
    with _explained(), _resumable():
        catalogue.locate(recipe)
        from toughen.core.runs import workflow

        from .display import Display

        with Display() as display:
            done = workflow.run(recipe, overrides or [], out, display, trust, log or [], baseline)
        _conclude(done, requirements=[])


@app.command("eval")
def evaluate(
    run_or_recipe: Annotated[
        str, typer.Argument(help="A run folder, or a recipe whose model is trained already.")
    ],
    overrides: Overrides = None,
    out: Out = None,
    trust: Trust = False,
    require: Require = None,
    allow_doubt: AllowDoubt = False,
) -> None:
    """Evaluate a finished run again, or a model of your own."""
    with _explained(), _resumable():
        from toughen.core.runs import workflow
        from toughen.core.runs.audit import evaluate_recipe
        from toughen.core.runs.folder import RunFolder
        from toughen.core.runs.gate import Requirement

        from .display import Display

        requirements = [Requirement.parse(text) for text in require or []]
        source = RunFolder(run_or_recipe)
        is_run = source.recipe_file.exists() or (
            source.path.is_dir() and run_or_recipe not in catalogue.shipped()
        )
        with Display() as display:
            if is_run:
                done = workflow.evaluate_run(source, overrides or [], out, display, trust)
            else:
                done = evaluate_recipe(run_or_recipe, overrides or [], out, display, trust)
        _conclude(done, requirements, allow_doubt)


@app.command()
def audit(
    model: Annotated[
        str, typer.Argument(help="A hub name or folder, a model's file, or file.py:name.")
    ],
    data: Annotated[str, typer.Argument(help="A folder or file of samples, labelled or not.")],
    overrides: Overrides = None,
    out: Out = None,
    trust: Trust = False,
    require: Require = None,
    allow_doubt: AllowDoubt = False,
    overwrite: Overwrite = False,
) -> None:
    """Attack a model that was trained elsewhere, on the data or its test split."""
    with _explained(), _resumable():
        from toughen.adapters.choosing import audit_settings
        from toughen.core.runs.audit import audit
        from toughen.core.runs.gate import Requirement

        from .display import Display

        requirements = [Requirement.parse(text) for text in require or []]
        with Display() as display:
            keys = overrides or []
            done = audit(model, data, keys, out, display, trust, audit_settings, overwrite)
        _conclude(done, requirements, allow_doubt)


@app.command()
def harden(
    model: Annotated[
        str, typer.Argument(help="What `audit` takes, if it has gradients; or an audit's folder.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(help="Samples to learn from, labelled or not. By default the audit's."),
    ] = None,
    overrides: Overrides = None,
    out: Out = None,
    trust: Trust = False,
    log: Log = None,
    require: Require = None,
    allow_doubt: AllowDoubt = False,
    overwrite: Overwrite = False,
) -> None:
    """Fine-tune a trained model against a threat, and write it back in its own form."""
    with _explained(), _resumable():
        from toughen.adapters.choosing import audit_settings
        from toughen.core.runs.gate import Requirement
        from toughen.core.runs.hardening import harden

        from .display import Display

        requirements, keys = [Requirement.parse(text) for text in require or []], overrides or []
        if data and "=" in data and not Path(data).expanduser().exists():
            keys, data = [data, *keys], None
        with Display() as display:
            settings = display, trust, audit_settings, overwrite, log or []
            done = harden(model, data, keys, out, *settings)
        _conclude(done, requirements, allow_doubt)


@app.command()
def verify(
    network: Annotated[Path, typer.Argument(help="An ONNX file.")],
    claim: Annotated[Path, typer.Argument(metavar="PROPERTY", help="A VNN-LIB file.")],
    seconds: Annotated[float, typer.Option(metavar="S", help="The search's time limit.")] = 60.0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the answer to this file.")
    ] = None,
) -> None:
    """Prove a property of a network: prints unsat, sat with a counterexample, or unknown."""
    with _explained():
        from .verify import verify_files

        verify_files(network, claim, seconds, out)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, of training or of audits.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write.")] = None,
) -> None:
    """Set runs side by side, each against the first, with paired tests."""
    with _explained():
        from .compare import compare_runs

        compare_runs(runs, out)


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A finished run folder.")],
    files: Annotated[
        list[str], typer.Argument(help="Files of samples, with or without labels; and device=NAME.")
    ],
    trust: Trust = False,
) -> None:
    """Print the model's answers for new files, as CSV."""
    with _explained():
        from .predict import predictions

        keys = [text for text in files if text.startswith("device=") and not Path(text).exists()]
        if not (paths := [Path(text) for text in files if text not in keys]):
            raise ToughenError("Name the files to answer for: toughen predict RUN FILE...")
        sys.stdout.write(predictions(run, paths, trust, _device_in(keys, "auto")))


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A finished run folder.")],
    form: Annotated[
        Literal["onnx", "pt2", "hf"],
        typer.Option("--format", help="For ONNX Runtime, torch.export.load or from_pretrained."),
    ],
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[device=NAME]", help="Where the run's model checks the files."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default RUN/onnx, RUN/pt2 or RUN/hf.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Write a run's model for use without toughen."""
    with _explained():
        from toughen.core.runs.export import export
        from toughen.core.runs.folder import RunFolder

        from .summary import show_export

        show_export(export(RunFolder(run), form, out, trust, _device_in(keys or [], "cpu")))


@app.command()
def study(
    study: Annotated[str, typer.Argument(help="A study from `toughen ls`, or a YAML file.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write.")] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Cells at a time; by default one a GPU, or a core."),
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Check the cells and show their cost, and run none.")
    ] = False,
    trust: Trust = False,
    log: Log = None,
) -> None:
    """Compare methods over recipes and seeds. Run it again to resume."""
    with _explained(), _resumable():
        catalogue.locate(study)
        from .study import run_study

        if not run_study(study, overrides or [], out, workers, estimate, trust, log or []):
            raise typer.Exit(1)


@app.command("ls")
def list_recipes() -> None:
    """List the shipped recipes and studies."""
    kinds = {"Recipes": catalogue.shipped(), "\nStudies": catalogue.studies()}
    width = max(len(name) for files in kinds.values() for name in files)
    for heading, files in kinds.items():
        print(heading)
        for name, path in files.items():
            print(f"{name:{width}}  {catalogue.description(path)}")


@app.command("cp")
def copy(
    recipe: Recipe, file: Annotated[Path, typer.Argument(help="Where to put the copy.")]
) -> None:
    """Copy a recipe or a study, to edit it."""
    with _explained():
        source = catalogue.locate(recipe)
        target = file / source.name if file.is_dir() else file
        if target.exists():
            raise ToughenError(f"{target} exists already; remove it, or choose another name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        print(f"Wrote {target}")


@app.command()
def check(
    recipe: Recipe,
    overrides: Overrides = None,
    trust: Trust = False,
    manifest: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write a row for each sample, as CSV to edit and give as data.path.",
        ),
    ] = None,
) -> None:
    """Validate a recipe, show how its data is read, and estimate what it will cost."""
    with _explained():
        from .check import show_plan

        show_plan(recipe, overrides or [], trust, manifest)


def _device_in(keys: list[str], default: str) -> "torch.device":
    """For a command whose only key is `device`."""
    from toughen.core.config.document import split_override
    from toughen.core.runtime.devices import choose_device

    given = dict(map(split_override, keys))
    if others := sorted(given.keys() - {"device"}):
        raise ToughenError(f"This command takes only the key device; leave out {others[0]}.")
    return choose_device(given.get("device", default))


def _conclude(done: "Done", requirements: "list[Requirement]", allow_doubt: bool = False) -> None:
    """Write the report, show the command's evaluations, and apply the gate to them."""
    from toughen.core.runs.gate import failures
    from toughen.core.runtime.distributed import is_first
    from toughen.reports import write_report

    from .summary import show_results

    if not is_first():
        return
    if done.folder.twin.evaluations() and not done.folder.twin.report_file.exists():
        write_report(done.folder.twin.path)
    write_report(done.folder.path)
    show_results(done.folder, done.earlier, done.suites)
    if reasons := failures(done.folder, done.earlier, requirements, allow_doubt):
        print("\n".join(f"Failed: {reason}" for reason in reasons), file=sys.stderr)
        raise typer.Exit(1)
