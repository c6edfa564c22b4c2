"""The registry of implementations. Importing it registers the built-in ones."""

# Tables list implementations in the order of these imports.
from machmeter.implementations import baselines, matmuls, our_kernels  # noqa: F401

# isort: split
from machmeter.implementations import cublas, cublaslt, cutensor, eigen, hidet, nvmath  # noqa: F401
from machmeter.implementations.registry import find, implementation, registered

__all__ = ["find", "implementation", "registered"]
