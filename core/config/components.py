"""Finds a component by its short name, its import path, or its file."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, reduce
from importlib.metadata import entry_points
from os.path import expanduser
from pathlib import Path
from typing import Any

from ..errors import ToughenError, did_you_mean, listing

Registry = Mapping[str, str | Callable[..., Any]]

TOKENS = "tokens"
METHODS: Registry = {
    "auto": "toughen.core:Auto",
    "standard": "toughen.core:Standard",
    "pgd-at": "toughen.core:PGDAT",
    "fast-at": "toughen.core:FastAT",
    "trades": "toughen.core:TRADES",
    "mart": "toughen.core:MART",
    "vat": "toughen.core:VAT",
    "n-fgsm": "toughen.core:NFGSM",
    "atas": "toughen.core:ATAS",
    "fgsm-pgk": "toughen.core:FGSMPGK",
    "aat": "toughen.core:AAT",
    "oudefend": "toughen.core:OUDefend",
    "freelb": "toughen.core:FreeLB",
    "vfat-w": "toughen.core:VFATW",
    "vfat-s": "toughen.core:VFATS",
    "vfat-ws": "toughen.core:VFATWS",
    "fdcr": "toughen.core:FDCR",
    "abnn": "toughen.core:ABNN",
    "refit": "toughen.core.methods.refit:Refit",
    "smoothing": "toughen.core:Smoothing",
    "ibp": "toughen.core:IBP",
    "mtl-ibp": "toughen.core:MTLIBP",
}
THREATS: Registry = {
    "linf": "toughen.core:LInf",
    "l2": "toughen.core:L2",
    "l1": "toughen.core:L1",
    "l0": "toughen.core:L0",
    "rectangle": "toughen.core:Rectangle",
    "border": "toughen.core:Border",
    "patch": "toughen.core:Patch",
    "spikes": "toughen.core:Spikes",
    "burst": "toughen.core:Burst",
    "band": "toughen.core:Band",
    "union": "toughen.core.threats.union:UnionOfNames",
    "synonyms": "toughen.core:Synonyms",
    "typos": "toughen.core:Typos",
    "word-swaps": "toughen.core:WordSwaps",
}
TASKS: Registry = {
    "classification": "toughen.core:Classification",
    "regression": "toughen.core:Regression",
    "forecast": "toughen.core:Forecast",
    "multi-label": "toughen.core:MultiLabel",
}
# A single attack serves as a suite. PGD's short name is that of its suite.
SUITES: Registry = {
    "fast": "toughen.core.evaluation.suites.standard:Fast",
    "auto": "toughen.core.evaluation.suites.standard:AutoAttack",
    "autoattack": "toughen.core.evaluation.suites.standard:AutoAttack",
    "distance": "toughen.core.evaluation.suites.standard:Distance",
    "pgd": "toughen.core.evaluation.suites.standard:PGDSuite",
    "unseen": "toughen.core:Unseen",
    "corruptions": "toughen.core:Corruptions",
    "certify": "toughen.core:Certify",
    "verify": "toughen.core:Verify",
    "fgsm": "toughen.core:FGSM",
    "apgd": "toughen.core:APGD",
    "fab": "toughen.core:FAB",
    "square": "toughen.core:Square",
    "sparse-rs": "toughen.core:SparseSearch",
    "row-search": "toughen.core:RowSearch",
    "rays": "toughen.core:RayS",
    "cgba": "toughen.core:CGBA",
    "beam": "toughen.core:BeamSearch",
    "exhaustive": "toughen.core:Exhaustive",
    "roa": "toughen.core:ROA",
    "masked-ascent": "toughen.core:MaskedAscent",
    "frame-saliency": "toughen.core:FrameSaliency",
    "temporal-translation": "toughen.core:TemporalTranslation",
}


@cache
def adapters() -> Registry:
    """Cached, since this reads the metadata of every installed package."""
    return {point.name: point.value for point in entry_points(group="toughen.adapters")}


def name_for(axes: str | None) -> str | None:
    """The installed adapter for samples that came without one.

    An adapter's package names the axes that it serves, or `TOKENS`, as its `SERVES`. The built-in
    packages are asked first, and load nothing else for that.
    """
    packages = {name: str(target).partition(":")[0] for name, target in adapters().items()}
    for name in sorted(packages, key=lambda name: not packages[name].startswith("toughen.")):
        package = importlib.import_module(packages[name])
        if axes and getattr(package, "SERVES", None) == axes:
            return name
    return None


def adapter_for(axes: str | None) -> Any:
    """The class of that adapter, or None."""
    return (name := name_for(axes)) and find(name, adapters(), "adapter")


def is_import_path(name: str, registry: Registry) -> bool:
    """Whether `find` would import something other than a registered component."""
    return not {name, name.lower()} & registry.keys() and (":" in name or "." in name)


def find(name: str, registry: Registry, kind: str) -> Callable[..., Any]:
    """The class or function that `name` stands for."""
    target = registry.get(name, registry.get(name.lower()))
    if target is not None:
        return _imported(target) if isinstance(target, str) else target
    if not is_import_path(name, registry):
        raise ToughenError(
            f"There is no {kind} {name}.{did_you_mean(name.lower(), registry)} Choose from "
            f"{listing(registry, 30)}, or give an import path such as ./mine.py:Mine."
        )
    # A console script, unlike `python -m`, doesn't look for modules in the working folder.
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    return _imported(name)


def file_of(name: str) -> str | None:
    """The file that a component comes from, if it is named by one."""
    file = name.rpartition(":")[0]
    return file if file.endswith(".py") else None


def located(name: str) -> str:
    """The name with its file, if it has one, as an absolute path."""
    file = file_of(name)
    return f"{Path(expanduser(file)).resolve()}{name.removeprefix(file)}" if file else name


def digest(path: Path) -> str:
    """The hash of a file, or of the files directly in a folder."""
    if path.is_dir():
        files = [(file.name, digest(file)) for file in sorted(path.glob("[!.]*")) if file.is_file()]
        return hashlib.sha256(ascii(files).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _imported(name: str) -> Callable[..., Any]:
    source, _, attribute = name.rpartition(":" if ":" in name else ".")
    if name.endswith(".py"):
        raise ToughenError(f"Say what to take from {name}, as in {name}:Mine.")
    if not source or (source.startswith(".") and not source.endswith(".py")):
        raise ToughenError(f"{name} isn't an import path; write package.module:Name.")
    try:
        module = _from_file(source) if source.endswith(".py") else importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise ToughenError(f"Can't import {name}: {error}. Install it, or fix the name.") from error
    try:
        found: Any = reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        hint = did_you_mean(attribute, dir(module))
        raise ToughenError(f"{source} has no {attribute}.{hint}") from error
    if not callable(found) and not hasattr(found, "predict"):
        raise ToughenError(f"{name} must be a class or a function, but is {type(found).__name__}.")
    return found


def _from_file(source: str) -> Any:
    path = Path(expanduser(source)).resolve()
    if not path.is_file():
        raise ToughenError(f"There is no file {path}; fix the path before the colon.")
    text = path.read_bytes()
    key = "_toughen_" + hashlib.sha256(bytes(path) + text).hexdigest()[:16]
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec is not None
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            # From the source that was hashed, and never from bytecode that lies beside it.
            exec(compile(text, path, "exec", dont_inherit=True), vars(sys.modules[key]))
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
