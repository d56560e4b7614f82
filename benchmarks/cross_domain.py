"""Records the table of a finished `cross-domain-small` study.

python benchmarks/cross_domain.py STUDY_FOLDER
"""

import sys

from tables import record

from toughen.core.runs.significance import LEVEL
from toughen.core.studies.comparison import Comparison, MethodRow
from toughen.core.studies.folder import StudyFolder


def shown(row: MethodRow, measure: str) -> str:
    figure = f"{100 * row.accuracy(measure).mean:.1f}"
    clear = measure in row.against and row.against[measure].p_value < LEVEL
    return f"**{figure}**" if clear else figure


def main(folder: str) -> None:
    comparison = Comparison.of(StudyFolder(folder))
    baselines = {row.recipe: row for row in comparison.rows if row.method == comparison.baseline}
    for method, rank in comparison.mean_ranks().items():
        rows, cells = [row for row in comparison.rows if row.method == method], {}
        for row in rows:
            deviation = f"{100 * (row.accuracy('robust').deviation or 0):.1f}"
            cells[row.recipe.title()] = (
                f"{shown(row, 'clean')} / {shown(row, 'robust')} ± {deviation}"
            )
        shares = [100 * row.passes / baselines[row.recipe].passes for row in rows]
        passes = "–".join(dict.fromkeys(f"{end(shares):.0f}" for end in (min, max)))
        if method != "standard":
            cells |= {"Rank": f"{rank:.1f}", "Passes": f"{passes}%"}
            record("cross-domain", {"Method": f"`{method}`"}, cells)


if __name__ == "__main__":
    main(sys.argv[1])
