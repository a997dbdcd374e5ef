"""A Git-native evaluation registry for LLM systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evreg.api.gate import gate as gate
    from evreg.api.run import run as run
    from evreg.errors import EvregError as EvregError

__version__ = "0.1.0"

# Resolved on use: worker processes import this package and must start fast.
_PUBLIC = {"run": "evreg.api.run", "gate": "evreg.api.gate", "EvregError": "evreg.errors"}
__all__ = ["EvregError", "__version__", "gate", "run"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'evreg' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
