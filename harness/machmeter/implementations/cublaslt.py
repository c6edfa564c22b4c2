"""A cuBLASLt matmul taken apart into the host calls that it is made of.

These are not in the registry: each measures one step on the host clock, not the product.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import torch

from machmeter.core import Call, Case, Implementation, Prepare, Stage
from machmeter.libraries import require

WORKSPACE_BYTES = 32 * 2**20
DEFAULT_CACHE_CAPACITY = 8192
DATA_TYPES = {"float16": 2, "bfloat16": 14, "float32": 0, "float64": 1}  # cudaDataType
COMPUTE_TYPES = {"tf32": "COMPUTE_32F_FAST_TF32", "float64": "COMPUTE_64F"}


class Matmul:
    """Computes outᵀ = bᵀ aᵀ, because cuBLASLt's matrices are column-major."""

    def __init__(self, case: Case, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        lt = self._lt = require("nvmath.bindings.cublasLt")
        cublas = require("nvmath.bindings.cublas")
        m, k, n = (case.extents[index] for index in "mkn")
        a_flipped, b_flipped = (letter == "T" for letter in case.layout)
        scalar = "float64" if case.dtype == "float64" else "float32"

        # All that is not cuBLASLt's own work is done here, outside the timed calls.
        self._shapes = [
            (DATA_TYPES[case.dtype], rows, columns, rows)
            for rows, columns in (
                (k, n) if b_flipped else (n, k),
                (m, k) if a_flipped else (k, m),
                (n, m),
            )
        ]
        compute_type = cublas.ComputeType[COMPUTE_TYPES.get(case.precision, "COMPUTE_32F")]
        self._types = (int(compute_type), DATA_TYPES[scalar])
        self._flips = np.array([b_flipped, a_flipped], np.int32)  # cublasOperation_t
        self._flip_settings = [
            (int(attribute), self._flips[i:].ctypes.data, self._flips.itemsize)
            for i, attribute in enumerate(
                (lt.MatmulDescAttribute.TRANSA, lt.MatmulDescAttribute.TRANSB)
            )
        ]
        self._limit = np.array([WORKSPACE_BYTES], np.uint64)
        self._limit_setting = (
            int(lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES),
            self._limit.ctypes.data,
            self._limit.itemsize,
        )
        self._found = np.zeros(1, np.int32)
        self._heuristic = lt.MatmulHeuristicResult()
        self._found_pointer, self._algorithm = self._found.ctypes.data, self._heuristic.ptr
        self._scalars = np.array([1, 0], scalar)
        self._alpha, self._beta = self._scalars.ctypes.data, self._scalars[1:].ctypes.data
        self._workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=out.device)
        self._pointers = [tensor.data_ptr() for tensor in (b, a, out, self._workspace)]
        self._stream = torch.cuda.current_stream().cuda_stream
        self._handle = lt.create()
        self._create_descriptors()

    def renew_descriptors(self) -> None:
        self._destroy_descriptors()
        self._create_descriptors()

    def query_heuristic(self) -> None:
        first, second, out = self._layouts
        self._lt.matmul_algo_get_heuristic(
            self._handle, self._descriptor, first, second, out, out, self._preference,
            1, self._algorithm, self._found_pointer,
        )  # fmt: skip

    def require_solution(self) -> None:
        if self._found[0] == 0:
            raise RuntimeError("cuBLASLt found no algorithm for this matmul")

    def enqueue(self) -> None:
        first_layout, second_layout, out_layout = self._layouts
        first, second, out, workspace = self._pointers
        self._lt.matmul(
            self._handle, self._descriptor, self._alpha, first, first_layout, second, second_layout,
            self._beta, out, out_layout, out, out_layout,
            self._algorithm, workspace, WORKSPACE_BYTES, self._stream,
        )  # fmt: skip

    def run_solution(self) -> None:
        self.require_solution()
        self.enqueue()

    def close(self) -> None:
        self._destroy_descriptors()
        self._lt.destroy(self._handle)

    def _create_descriptors(self) -> None:
        lt = self._lt
        self._layouts = [lt.matrix_layout_create(*shape) for shape in self._shapes]
        self._descriptor = lt.matmul_desc_create(*self._types)
        for setting in self._flip_settings:
            lt.matmul_desc_set_attribute(self._descriptor, *setting)
        self._preference = lt.matmul_preference_create()
        lt.matmul_preference_set_attribute(self._preference, *self._limit_setting)

    def _destroy_descriptors(self) -> None:
        for layout in self._layouts:
            self._lt.matrix_layout_destroy(layout)
        self._lt.matmul_desc_destroy(self._descriptor)
        self._lt.matmul_preference_destroy(self._preference)


@contextmanager
def _descriptors(case: Case, *tensors: torch.Tensor) -> Iterator[Call]:
    with closing(Matmul(case, *tensors)) as matmul:

        def finish() -> None:
            matmul.query_heuristic()
            matmul.run_solution()

        yield Stage(matmul.renew_descriptors, finish)


@contextmanager
def _enqueue(case: Case, *tensors: torch.Tensor) -> Iterator[Call]:
    with closing(Matmul(case, *tensors)) as matmul:
        matmul.query_heuristic()
        matmul.require_solution()
        yield matmul.enqueue


def _heuristic(cache_capacity: int) -> Prepare:
    @contextmanager
    def prepare(case: Case, *tensors: torch.Tensor) -> Iterator[Call]:
        lt = require("nvmath.bindings.cublasLt")
        with ExitStack() as undo:
            # The cache belongs to the process, not to the handle.
            undo.callback(lt.heuristics_cache_set_capacity, lt.heuristics_cache_get_capacity())
            lt.heuristics_cache_set_capacity(cache_capacity)
            matmul = undo.enter_context(closing(Matmul(case, *tensors)))
            yield Stage(matmul.query_heuristic, matmul.run_solution)

    return prepare


def _step(name: str, prepare: Prepare) -> Implementation:
    return Implementation(name=name, operation="matmul", arrays="torch", prepare=prepare)


DESCRIPTORS = _step("descriptors", _descriptors)
HEURISTIC = _step("heuristic", _heuristic(DEFAULT_CACHE_CAPACITY))
ENQUEUE = _step("cublaslt", _enqueue)
COLD_CACHE = _step("cold", _heuristic(0))
WARM_CACHE = _step("warm", _heuristic(DEFAULT_CACHE_CAPACITY))
