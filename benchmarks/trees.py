"""The exact search in trees on the phishing data, beside Veritas and ART's attack on a tree.

    python benchmarks/trees.py DATA

Each column is scaled to [0, 1] and moves freely by 0.01, as both peers take it. Times are those of
one thread, for each test row, and ours include reading the model and every recheck. Veritas gets
a second a row. It needs most of that on the largest model, so there it gets only the first rows.
"""

import argparse
import contextlib
import io
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from phishing import read
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from tables import record
from xgboost import XGBClassifier

from toughen.core import BlackBox, Constrained, LInf, evaluate

EPS, PEER_SECONDS, QUERIED = 0.01, 1.0, 200
MODELS = {
    "XGBoost, 100 trees of depth 4": XGBClassifier(n_estimators=100, max_depth=4, n_jobs=1),
    "XGBoost, 1,000 trees of depth 8": XGBClassifier(n_estimators=1000, max_depth=8, n_jobs=1),
    "Random forest, 100 trees": RandomForestClassifier(random_state=0),
    "One decision tree": DecisionTreeClassifier(random_state=0),
}


def ours(model, x, y):
    result = evaluate(model, (x, y), LInf(EPS, (0, 1)), batch_size=4096)
    return result.verified.correct, result.robust.correct


def by_veritas(model, x, y):
    """With the settings of its own search for robustness, at one budget."""
    import veritas

    with contextlib.redirect_stdout(io.StringIO()):
        trees = veritas.get_addtree(model, silent=True)
    if trees.num_leaf_values() > 1:
        trees = trees.contrast_classes(1, 0)
    goals, proved, broken = (trees, trees.negate_leaf_values()), 0, 0
    for row, label in zip(x[right := model.predict(x) == y], y[right], strict=True):
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than, config.stop_when_num_solutions_exceeds = 0.0, 1
        config.max_focal_size, config.focal_eps, config.max_memory = 1000, 0.2, 2**30
        box = [veritas.Interval(max(0, v - EPS), min(1 + 1e-6, v + EPS)) for v in row]
        search = config.get_search(goals[label], box)
        reason = search.step_for(PEER_SECONDS, 100)
        broken += (found := search.num_solutions() > 0)
        proved += not found and reason == veritas.StopReason.NO_MORE_OPEN
    return proved, int(right.sum()) - broken


def by_art(model, x, y):
    """Its attack takes one tree and no budget, so the rows that it moves further don't count."""
    from art.attacks.evasion import DecisionTreeAttack
    from art.estimators.classification import SklearnClassifier

    moved = DecisionTreeAttack(SklearnClassifier(model), offset=1e-6, verbose=False).generate(x)
    fooled = (model.predict(moved) != y) & (np.abs(moved - x).max(1) <= EPS)
    return 0, int(((model.predict(x) == y) & ~fooled).sum())


def timed(search, model, x, y):
    began = time.perf_counter()
    proved, left = search(model, x, y)
    each = float(f"{1000 * (time.perf_counter() - began) / len(x):.2g}")
    return f"{proved:,} to {left:,}, {each:g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="the first so many test rows; nothing is recorded")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    train, test = read(given.data)
    whole = np.concatenate([part.iloc[:, :-1] for part in (train, test)])
    low, span = whole.min(0), np.ptp(whole, axis=0).clip(1e-12)
    (x, y), (new, labels) = (
        (((part.iloc[:, :-1] - low) / span).to_numpy(), part.status.eq("phishing").to_numpy(int))
        for part in (train, test[: given.rows])
    )
    for title, model in MODELS.items():
        ours(model.fit(x, y), new[:20], labels[:20])  # The imports aren't timed.
        peer = ("ART", by_art) if title.startswith("One") else ("Veritas", by_veritas)
        cells = {"Right": f"{(model.predict(new) == labels).sum():,}", "Peer": peer[0]}
        cells |= {"Ours": timed(ours, model, new, labels)}
        few, threat = (new[:QUERIED], labels[:QUERIED]), LInf(EPS, (0, 1))
        cells["The peer's"] = (
            f"{timed(peer[1], model, *few)} (of {QUERIED})"
            if "1,000" in title
            else timed(peer[1], model, new, labels)
        )
        asked = Constrained(threat, columns={"*": "number"}, scale="units", like=x)
        left = evaluate(BlackBox(model), few, asked, batch_size=4096).robust.correct
        cells["By queries, of 200"] = f"{left} for {ours(model, *few)[1]}"
        print(title, cells) if given.rows else record("trees", {"Model": title}, cells)


if __name__ == "__main__":
    main()
