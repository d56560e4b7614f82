"""The shipped recipes and studies. Nothing here imports torch."""

from importlib.util import find_spec
from os.path import expanduser
from pathlib import Path

from ..errors import ToughenError, did_you_mean, reading

MOST_BYTES = 2**18


def shipped() -> dict[str, Path]:
    files = (file for file in _files() if file.parent.name != "studies")
    return {f"{file.parent.name}/{file.stem}": file for file in files}


def studies() -> dict[str, Path]:
    return {file.stem: file for file in _files() if file.parent.name == "studies"}


def _files() -> list[Path]:
    spec = find_spec("toughen.recipes")
    assert spec is not None and spec.submodule_search_locations is not None
    files = (f for root in spec.submodule_search_locations for f in Path(root).glob("*/*.yaml"))
    return sorted(files, key=lambda file: (file.parent.name, file.stem))


def locate(recipe: str) -> Path:
    """The file of a recipe or a study, given by its path or its shipped name."""
    path, known = Path(expanduser(recipe)), shipped() | studies()
    if path.is_file():
        return path
    if (name := recipe.removesuffix(".yaml")) in known:
        return known[name]
    if (path / "recipe.yaml").is_file():
        raise ToughenError(f"{recipe} is a run folder; its recipe is {path / 'recipe.yaml'}.")
    hint = did_you_mean(recipe, known) or did_you_mean(f"/{recipe}", known)
    raise ToughenError(
        f"There is no recipe or file {recipe}.{hint} `toughen ls` lists the recipes and studies."
    )


def read(path: Path) -> str:
    with reading(path, "save it as UTF-8"):
        if (size := path.stat().st_size) > MOST_BYTES:
            raise ToughenError(
                f"{path} has {size:,} bytes, and a recipe's limit is {MOST_BYTES:,}. If it is "
                "your data, give it as data.path to a recipe from `toughen ls`."
            )
        return path.read_text(encoding="utf-8-sig")


def description(path: Path) -> str:
    """A recipe's opening comment."""
    return read(path).partition("\n")[0].lstrip("# ")
