"""The registry of implementations. Importing it registers the built-in ones."""

from machmeter.implementations import contraction, copy2d, matmul  # noqa: F401
from machmeter.implementations.registry import find, implementation, registered

__all__ = ["find", "implementation", "registered"]
