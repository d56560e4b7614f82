"""`toughen verify`: one property of one ONNX file."""

import sys
from pathlib import Path

from toughen.core.runtime.files import write_text
from toughen.core.verification.properties.verifying import verify
from toughen.core.verification.reasons import REASONS


def verify_files(network: Path, claim: Path, seconds: float, out: Path | None) -> None:
    """Standard output holds the competition's form alone, and any remark goes to standard error."""
    found = verify(network, claim, seconds)
    print(found, flush=True)
    if found.reason is not None:
        nearest = ""
        if found.bound is not None and found.bound > -float("inf"):
            nearest = f" The lowest bound is {found.bound:.3g}, and a proof needs it above 0."
        remedy = " Raise --seconds." if found.reason == "time" else ""
        print(f"It stays open because {REASONS[found.reason]}.{nearest}{remedy}", file=sys.stderr)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, f"{found}\n")
