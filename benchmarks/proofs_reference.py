"""The suite `verify` with its defaults, on published networks whose figures are known.

python benchmarks/proofs_reference.py DATA [NETWORK ...]
"""

import resource
import sys
import time
from pathlib import Path

import torch
import zoo_networks
from safetensors.torch import load_file
from tables import record
from zoo_members import UNIT, Member, cnn_a, mnist

from toughen.core import LInf, evaluate


def wong_kolter(data: Path) -> Member:
    model = zoo_networks.cnn_a()
    model.load_state_dict(load_file(data / "reference/mnist-wong-kolter.safetensors"))
    return Member(model, mnist(data, slice(None)), LInf(0.1, UNIT))


# Each with its budget, and what others prove: β-CROWN, and the best that is published.
NETWORKS = {
    "mnist-cnn-a-adv": (lambda data: cnn_a(data, "mnist", 0.3), "0.3", "142", "152"),
    "cifar-cnn-a-adv": (lambda data: cnn_a(data, "cifar", 2 / 255), "2/255", "91", "97"),
    "mnist-wong-kolter": (wong_kolter, "0.1", "", "9,562"),
}


def main(data: Path, name: str) -> None:
    make, budget, beta_crown, best = NETWORKS[name]
    member, began = make(data), time.perf_counter()
    result = evaluate(member.model.eval(), member.test, member.threat, suite="verify")
    seconds, cores = time.perf_counter() - began, torch.get_num_threads()
    cells = {"Images": result.clean.n, "Unbroken": result.robust.correct}
    cells = {k: f"{n:,}" for k, n in (cells | {"Proved": result.verified.correct}).items()}
    cells["Time"] = f"{seconds:.0f} s on {cores} core{'s' if cores > 1 else ''}"
    cells |= {"β-CROWN": beta_crown, "Best published": best}
    record("proofs-reference", {"Network, L∞": f"`{name}`, {budget}"}, cells)
    print(f"attacks: {sum(attack.seconds for attack in result.attacks):.0f} s")
    print(*result.stages, *result.warnings, sep="\n")
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at most")


if __name__ == "__main__":
    for name in sys.argv[2:] or NETWORKS:
        main(Path(sys.argv[1]), name)
