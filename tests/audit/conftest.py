import pytest

from toughen.adapters.choosing import audit_settings
from toughen.core import Progress
from toughen.core.config.document import split_override
from toughen.core.runs.audit import recipe_for
from toughen.core.runs.audit_plan import AuditData, first_plan


@pytest.fixture
def planned():
    """The plan and the model of an audit, before any attack."""

    def plan(model, data, *keys):
        pairs = [split_override(str(key)) for key in keys]
        written = recipe_for(str(model), str(data), pairs, False, audit_settings)
        found, built = first_plan(
            AuditData.of(written, None, False, Progress()), {}, Progress(), False
        )
        return found, built.eval()

    return plan


@pytest.fixture
def net(tmp_path):
    """Names a network of so many outputs, which takes samples of any shape."""
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self, classes: int):\n"
        "        super().__init__(1, classes)\n"
        "    def forward(self, x):\n"
        "        return super().forward(x.flatten(1).mean(1, keepdim=True))\n"
    )
    return f"{tmp_path}/net.py:Net"
