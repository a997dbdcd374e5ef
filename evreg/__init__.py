"""A Git-native evaluation registry for LLM systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evreg.errors import EvregError as EvregError
    from evreg.features.experiments.show import read_experiments as read_experiments
    from evreg.workflows.explain import explain as explain
    from evreg.workflows.gate import gate as gate
    from evreg.workflows.rows import read_comparison as read_comparison
    from evreg.workflows.rows import read_run as read_run
    from evreg.workflows.run import run as run

__version__ = "0.1.0"

# Resolved on use: worker processes import this package and must start fast.
_PUBLIC = {
    "EvregError": "evreg.errors",
    "explain": "evreg.workflows.explain",
    "gate": "evreg.workflows.gate",
    "read_comparison": "evreg.workflows.rows",
    "read_experiments": "evreg.features.experiments.show",
    "read_run": "evreg.workflows.rows",
    "run": "evreg.workflows.run",
}
__all__ = ["EvregError", "__version__", "explain", "gate", "read_comparison", "read_experiments", "read_run", "run"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'evreg' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
