"""Table IV and figure 5 of Wang et al. at small scale: nine unseen attacks, and corruptions.

python benchmarks/unseen.py DATA [METHOD ...]
"""

import sys
from pathlib import Path
from statistics import mean

from runs import first_fold, percent, results, toughen, warned

from toughen.reports.digest import by_severity, parts

METHODS = ["standard", "fast-at", "aat", "oudefend", "vfat-ws"]
NINE = [
    *("roa", "spa", "af", "frame-border", "masked-pgd"),
    *("saliency-one-shot", "saliency-iterative", "sparse-adv", "tt"),
]
FAMILIES = {
    "noise": ["gaussian-noise", "shot-noise", "impulse-noise"],
    "blur": ["defocus-blur", "glass-blur", "motion-blur", "zoom-blur"],
    "weather": ["snow", "frost", "fog", "brightness"],
    "digital": ["contrast", "elastic", "pixelate", "jpeg"],
    "time": ["frame-blur", "frame-rate"],
    "codec": ["rate-factor", "bit-rate", "bit-error", "packet-loss"],
}


def column(folder: Path) -> dict[str, str]:
    if not parts(results(folder), "corruptions") or (folder / "unfinished.json").exists():
        toughen("eval", folder, "eval.suite=[unseen,corruptions]")
    found = results(folder)
    attacks, damage = ({e["title"]: e for e in parts(found, s)} for s in ("unseen", "corruptions"))
    cells = {"clean": percent(found["clean"]), "8/255": percent(found["robust"])}
    cells |= {title: percent(attack["robust"]) for title, attack in attacks.items()}
    cells["the nine"] = f"{100 * mean(attacks[t]['robust']['accuracy'] for t in NINE):.1f}"
    cells["distortion, in 255ths"] = f"{255 * (attacks['sparse-adv']['distortion'] or 0):.1f}"
    for family, titles in (FAMILIES | {"all corruptions": list(damage)}).items():
        cells[family] = f"{100 * mean(by_severity(damage[title] for title in titles)):.1f}"
    for suite, group in (("unseen", attacks), ("corruptions", damage)):
        cells[f"{suite}, seconds"] = f"{sum(part['seconds'] for part in group.values()):.0f}"
    return cells | {"warnings": warned([folder])}


def main(data: str, methods: list[str]) -> None:
    columns = [column(first_fold(data, method)) for method in methods]
    print(" | ".join(["", *methods]))
    for row in columns[0]:
        print(" | ".join([row, *(cells[row] for cells in columns)]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or METHODS)
