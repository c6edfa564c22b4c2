"""The registry of implementations. Importing it registers the built-in ones."""

# Tables list implementations in the order of these imports.
from machmeter.implementations import addmm, contraction, copy2d, matmul, transpose  # noqa: F401

# isort: split
from machmeter.implementations import cublas, cublaslt, cutensor, eigen, hidet  # noqa: F401
from machmeter.implementations.registry import find, implementation, registered

__all__ = ["VENDOR", "find", "implementation", "registered"]

VENDOR = "torch"  # cuBLAS for products, and CUDA's own copy where the layout allows it
