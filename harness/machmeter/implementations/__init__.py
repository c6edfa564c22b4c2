"""The registry of implementations. Importing it registers the built-in ones."""

from machmeter.implementations import addmm, contraction, copy2d, matmul, transpose  # noqa: F401
from machmeter.implementations.registry import find, implementation, registered

__all__ = ["find", "implementation", "registered"]
