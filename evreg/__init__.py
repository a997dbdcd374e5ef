"""A Git-native evaluation registry for LLM systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evreg.errors import EvregError as EvregError
    from evreg.workflows.gate import gate as gate
    from evreg.workflows.run import run as run

__version__ = "0.1.0"

# Resolved on use: worker processes import this package and must start fast.
_PUBLIC = {"run": "evreg.workflows.run", "gate": "evreg.workflows.gate", "EvregError": "evreg.errors"}
__all__ = ["EvregError", "__version__", "gate", "run"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'evreg' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
