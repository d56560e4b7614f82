"""Runs `timeseries/forda-auto`, draws the README's figure, and evaluates under the suite `auto`.

python benchmarks/headline.py DATA
"""

import sys
from pathlib import Path

from runs import percent, results, run, toughen, warned

from toughen.reports.curves import budget_axis
from toughen.reports.drawing import ATTACKED, CLEAN, new_axes, styled

FIGURE = Path(__file__).parents[1] / "docs" / "forda.svg"
LINES = {"auto": ("o-", CLEAN), "standard": ("s--", ATTACKED)}


def draw(folders: dict[str, Path]) -> None:
    axes = new_axes(2.4, 5.6)
    for method, (style, colour) in LINES.items():
        found = results(folders[method])
        points = {0.0: found["clean"]} | {p["eps"]: p["robust"] for p in found["curve"] if p["eps"]}
        shares = [score["accuracy"] for score in points.values()]
        axes.plot(list(points), shares, style, color=colour, label=f"method={method}")
    budget_axis(axes, found["evaluations"][0]["threat"])
    axes.set_title("Accuracy under attack on FordA")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    axes.figure.savefig(FIGURE, metadata={"Date": None, "Creator": None})


def main(data: str) -> None:
    keys = ["timeseries/forda-auto", f"data.path={data}"]
    folders = {name: run(f"headline/{name}", *keys, f"method={name}") for name in LINES}
    with styled():
        draw(folders)
    if len(results(folders["auto"])["evaluations"]) == 1:
        toughen("eval", folders["auto"], "eval.suite=auto", "eval.eps=[]")
    print("method | suite | clean | robust | interval | training seconds | warnings")
    for name, folder in folders.items():
        found = results(folder)
        for result in found["evaluations"]:
            low, high = result["robust"]["interval"]
            scores = percent(result["clean"]), percent(result["robust"]), f"{low:.1%}–{high:.1%}"
            seconds = f"{found['cost']['train_seconds']:.0f}"
            print(name, result["suite"], *scores, seconds, warned([folder]), sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
