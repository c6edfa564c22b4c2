"""The operations that can be measured, and the constructors of their cases."""

from machmeter.operations.contraction import CONTRACTION, contraction_case
from machmeter.operations.copy2d import COPY2D, copy2d_case
from machmeter.operations.matmul import MATMUL, matmul_case

__all__ = ["MATMUL", "OPERATIONS", "contraction_case", "copy2d_case", "matmul_case"]

OPERATIONS = {operation.name: operation for operation in (MATMUL, CONTRACTION, COPY2D)}
