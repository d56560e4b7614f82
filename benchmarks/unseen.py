"""Table IV of Wang et al. at small scale: nine unseen attacks, and stronger ones beside them.

python benchmarks/unseen.py DATA [METHOD ...]
"""

import sys
from pathlib import Path
from statistics import mean

from runs import first_fold, percent, results, toughen, warned
from tables import record

from toughen.core.evaluation.records import Results
from toughen.core.evaluation.scores import as_json
from toughen.reports.digest import composites

METHODS = ["standard", "fast-at", "aat", "oudefend", "vfat-ws"]
NINE = [
    *("roa", "spa", "af", "frame-border", "masked-pgd"),
    *("saliency-one-shot", "saliency-iterative", "sparse-adv", "tt"),
]


def column(folder: Path) -> dict[str, str]:
    if "unseen" not in results(folder)["skipped"] or (folder / "unfinished.json").exists():
        toughen("eval", folder, "eval.suite=unseen")
    found = results(folder)
    parts = composites(Results.from_json(found), "attack")["unseen"]
    attacks = {part.title: as_json(part) for part in parts}
    cells = {"Clean": percent(found["clean"]), "L∞ 8/255, as trained": percent(found["robust"])}
    cells |= {f"`{title}`": percent(attack["robust"]) for title, attack in attacks.items()}
    nine = 100 * mean(attacks[title]["robust"]["accuracy"] for title in NINE)
    distortion = 255 * (attacks["sparse-adv"]["distortion"] or 0)
    print("Warnings:", warned([folder]))
    cells["**The mean of these nine**"] = f"{nine:.1f}"
    return cells | {"SparseAdv's distortion, in 255ths": f"{distortion:.1f}"}


def main(data: str, methods: list[str]) -> None:
    for method in methods:
        for attack, cell in column(first_fold(data, method)).items():
            record("unseen", {"Attack": attack}, {f"`{method}`": cell})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or METHODS)
