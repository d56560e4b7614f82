"""Keeps the benchmarks' results in benchmarks/results, and makes the docs' tables from them.

    python benchmarks/tables.py

writes each file as the table under the line `<!-- table: NAME -->` of a page. `record` does so too.
"""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

RESULTS = Path(__file__).parent / "results"
PAGES = sorted(Path(__file__).parents[1].glob("docs/*.md"))
TABLE = re.compile(r"<!-- table: ([\w-]+) -->\n\n(?:\|.*\n)*")


def record(name: str, row: Mapping[str, object], cells: Mapping[str, object]) -> None:
    """Set some cells, by their columns, in the row that has these. Its other cells stay."""
    print(name, *row.values(), *(f"{k}: {v}" for k, v in cells.items()), sep=" | ", flush=True)
    with FileLock(RESULTS / ".lock"):
        header, rows = _read(name)
        named = {column: str(cell) for column, cell in row.items()}
        if not any(named.items() <= other.items() for other in rows):
            rows.append(named)
        next(other for other in rows if named.items() <= other.items()).update(cells)
        with (RESULTS / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(
                file, dict.fromkeys([*header, *row, *cells]), lineterminator="\n"
            )
            writer.writeheader()
            writer.writerows(rows)
        update()


def with_tables(page: str) -> str:
    return TABLE.sub(lambda match: f"<!-- table: {match[1]} -->\n\n{_markdown(match[1])}", page)


def update() -> None:
    for page in PAGES:
        if (new := with_tables(old := page.read_text("utf-8"))) != old:
            page.write_text(new, "utf-8", newline="")


def _read(name: str) -> tuple[list[str], list[dict]]:
    if not (path := RESULTS / f"{name}.csv").exists():
        return [], []
    reader = csv.DictReader(path.read_text("utf-8").splitlines())
    return list(reader.fieldnames or ()), list(reader)


def _markdown(name: str) -> str:
    header, rows = _read(name)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *(row.values() for row in rows))]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


if __name__ == "__main__":
    update()
