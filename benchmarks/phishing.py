"""Hardening on the phishing data, within its types and relations.

    python benchmarks/phishing.py DATA OUT

DATA holds phishing/phishing.csv and phishing/features.csv. The columns, the relations and the test
split are those of TabularBench (Simonetto et al., 2024).
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas
from sklearn.model_selection import train_test_split
from tables import record


def read(data):
    """The training and the test rows, with the label last."""
    names = pandas.read_csv(data / "phishing" / "features.csv").feature
    rows = pandas.read_csv(data / "phishing" / "phishing.csv")[[*names, "status"]]
    return train_test_split(rows, test_size=0.2, random_state=42, stratify=rows.status)


def relations(f):
    return [
        f"{f[1]} <= {f[0]}",
        f"{' + '.join(f[3:18])} + 3 * {f[19]} <= {f[0]}",
        f"3 * {f[20]} + 4 * {f[21]} + 2 * {f[23]} <= {f[0]}",
        f"{f[38]} <= {f[37]}",
        *(f"{size} * {f[at]} <= {f[0]} + 1" for size, at in ((3, 20), (4, 21), (4, 2), (2, 23))),
    ]


def toughen(out, *arguments):
    command = [sys.executable, "-m", "toughen.cli", *map(str, arguments), "--out", str(out)]
    subprocess.run(command, check=True)
    return json.loads((out / "results.json").read_text("utf-8"))


def networks(folder, keys):
    for title, more in {
        "Undefended": ["method=standard"],
        "`auto`, the default": [],
        "`pgd-at`, 20 steps": ["method=pgd-at"],
    }.items():
        attacked = ["threat=l2", "threat.eps=0.5", "eval.target=legitimate", "eval.eps=[]"]
        attacked += [f"data.path={folder}", "eval.suite=[fast, autoattack]"]
        out = folder.parent / f"network-{more[0][7:] if more else 'auto'}"
        found = toughen(out, "run", "tabular/table", *attacked, *keys, *more)
        (passed, honest), (caught, n) = (
            found["clean"]["per_class"][0],
            found["robust"]["per_class"][1],
        )
        fast = found["evaluations"][0]["robust"]["per_class"][1][0]
        cells = {
            "Accuracy": f"{found['clean']['accuracy']:.1%}",
            "Caught under `fast`": f"{fast / n:.1%}",
        }
        cells |= {
            "and `autoattack`": f"{caught / n:.1%}",
            "False alarms": f"{1 - passed / honest:.1%}",
        }
        cells["Training"] = f"{found['cost']['train_seconds']:.0f} s"
        record("phishing-networks", {"Network": title}, cells)


def boosters(folder, keys, train):
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    x, y = train.iloc[:, :-1], train.status.eq("phishing").astype(int)
    files = folder.parent / "xgboost.json", folder.parent / "lightgbm.txt"
    XGBClassifier(n_estimators=100, max_depth=4).fit(x, y).save_model(files[0])
    LGBMClassifier(verbose=-1).fit(x, y).booster_.save_model(files[1])
    free = ["data.columns={'*': number}", "threat.relations=[]"]
    for title, file, more in (
        ("XGBoost, 100 trees of depth 4", files[0], keys),
        ("The same, with every column a number", files[0], free),
        ("LightGBM's defaults", files[1], keys),
    ):
        out = folder.parent / f"{file.stem}-{'free' if more is free else 'valid'}"
        found = toughen(out, "harden", file, folder, "threat.eps=0.01", "eval.eps=[]", *more)
        sides = found["before"], found
        broken = (side["clean"]["correct"] - side["robust"]["correct"] for side in sides)
        cells = {"Accuracy": " → ".join(f"{side['clean']['accuracy']:.1%}" for side in sides)}
        cells["Rows that break"] = " → ".join(f"{count:,}" for count in broken)
        cells["Refitting"] = f"{found['cost']['train_seconds']:.0f} s"
        record("phishing-boosters", {"Booster": title}, cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    (folder := given.out / "data").mkdir(parents=True, exist_ok=True)
    train, test = read(given.data)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    keys = [f"data.columns={given.data / 'phishing' / 'features.csv'}"]
    keys.append(f"threat.relations={json.dumps(relations(list(train.columns)))}")
    boosters(folder, keys, train)
    networks(folder, keys)


if __name__ == "__main__":
    main()
