import numpy as np

from toughen.core.verification.trees import solver


def test_the_solver_is_not_trusted_with_presolve(monkeypatch):
    milp, asked = solver.milp, []
    monkeypatch.setattr(solver, "milp", lambda *a, **k: asked.append(k["options"]) or milp(*a, **k))
    question = {"objective": np.ones(1), "constant": 1.0, "integral": [False]}
    assert solver.solve(question | {"constraints": [], "seconds": 9, "gap": 1}) == (True, None)
    assert [options["presolve"] for options in asked] == [False]
