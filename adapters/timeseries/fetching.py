"""Fetches a data set of the UCR or the UEA archive."""

import re
import shutil
import tempfile
import warnings
import zipfile
from pathlib import Path

from toughen.core import ToughenError

from ..shared.files.cache import cache_folder


def fetch(name: str) -> Path:
    """The folder of a UCR or UEA data set: one that sktime ships, or else a cached download.

    Its files are then read like any others, because sktime's loader lower-cases labels.
    """
    import sktime.datasets

    if not re.fullmatch(r"\w+", name):
        raise ToughenError(f"data.name is {name}; give a name such as FordA, or set data.path.")
    cache = cache_folder("ucr")
    for root in (Path(sktime.datasets.__file__).parent / "data", cache):
        if all((root / name / f"{name}_{part}.ts").is_file() for part in ("TRAIN", "TEST")):
            return root / name
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # sktime takes any folder of this name for the data set, so a download goes elsewhere first.
        with (
            tempfile.TemporaryDirectory(dir=cache) as draft,
            warnings.catch_warnings(action="ignore"),
        ):
            sktime.datasets.load_UCR_UEA_dataset(name, "train", extract_path=draft)
            shutil.rmtree(cache / name, ignore_errors=True)
            Path(draft, name).replace(cache / name)
    except (OSError, RuntimeError, ValueError, zipfile.BadZipFile) as error:
        raise ToughenError(
            f"{name} couldn't be downloaded. Check its name and the connection, or get it from "
            f"https://www.timeseriesclassification.com/description.php?Dataset={name}, unpack it, "
            "and set data.path to its folder."
        ) from error
    return cache / name
