"""Times GPU tensor operations, and never a wrong answer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from machmeter.implementations import implementation
    from machmeter.measuring import measure

__all__ = ["implementation", "measure"]

_HOMES = {"implementation": "machmeter.implementations", "measure": "machmeter.measuring"}


def __getattr__(name: str) -> Any:
    # Every asv command imports this package for its plugin, and most need not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'machmeter' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
