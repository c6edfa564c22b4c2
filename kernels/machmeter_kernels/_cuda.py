"""Compiles CUDA C++ for Hopper with NVRTC, and launches it through the driver."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver, nvrtc
from triton.runtime.cache import get_cache_manager

OPTIONS = [b"--gpu-architecture=sm_90a", b"--std=c++17"]
MAP_BYTES = 128


def checked(returned: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then their result if they have one."""
    if returned[0]:
        raise RuntimeError(f"CUDA gave {returned[0].name}")
    return returned[-1]


def compiled(source: str) -> bytes:
    """The cubin is kept in Triton's cache on disk."""
    key = repr((source, OPTIONS, nvrtc.nvrtcVersion()[1:]))
    cache = get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    if path := cache.get_file("kernel.cubin"):
        return Path(path).read_bytes()
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS)[0]:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC could not compile the kernel:\n{log.decode()}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    cache.put(bytes(cubin), "kernel.cubin")
    return bytes(cubin)


def use_context(device: int) -> None:
    """A thread has none until its first call to CUDA's runtime."""
    if not int(driver.cuCtxGetCurrent()[1]):
        checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))


@functools.cache
def _loaded(source: str, name: str, shared_bytes: int, device: int) -> Any:
    module = checked(driver.cuModuleLoadData(compiled(source)))
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    most = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, most, shared_bytes))
    return function


def most_clusters(size: int, shared_bytes: int) -> int:
    """How many clusters of that many blocks, each with so much shared memory, run at once."""
    use_context(device := torch.cuda.current_device())
    source = f'extern "C" __global__ void __cluster_dims__({size}, 1, 1) empty() {{}}'
    function = _loaded(source, "empty", shared_bytes, device)
    return int(
        checked(driver.cuOccupancyMaxActiveClusters(function, _config(size, 1, shared_bytes)))
    )


def _config(blocks: int, threads: int, shared_bytes: int) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.blockDimX, config.sharedMemBytes = blocks, threads, shared_bytes
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    return config


@functools.cache
def _libcuda() -> ctypes.CDLL:
    """The bindings make tensor maps without the alignment that the driver asks for."""
    return ctypes.CDLL("libcuda.so.1")


class TensorMap:
    """Describes a batch of matrices to TMA by their rows, which it swizzles in shared memory."""

    def __init__(
        self, lines: torch.Tensor | None, box: tuple[int, int], promotion: int = 128
    ) -> None:
        """With None, it only fills a parameter that the kernel does not read.

        A miss in L2 fetches `promotion` bytes from memory.
        """
        self._memory = ctypes.create_string_buffer(2 * MAP_BYTES)
        self.place = ctypes.c_void_p(ctypes.addressof(self._memory) + MAP_BYTES & -MAP_BYTES)
        if lines is None:
            return
        item = lines.element_size()
        pitches = (lines.stride(axis) * item * (lines.size(axis) > 1) for axis in (1, 0))
        promoted = f"CU_TENSOR_MAP_L2_PROMOTION_L2_{promotion}B"
        status = _libcuda().cuTensorMapEncodeTiled(
            self.place,
            int(getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item}")),
            3, ctypes.c_void_p(lines.data_ptr()),
            (ctypes.c_uint64 * 3)(*reversed(lines.shape)), (ctypes.c_uint64 * 2)(*pitches),
            (ctypes.c_uint32 * 3)(*box, 1), (ctypes.c_uint32 * 3)(1, 1, 1),
            int(driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[0] * item}B")),
            int(getattr(driver.CUtensorMapL2promotion, promoted)),
            int(driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )  # fmt: skip
        checked((driver.CUresult(status),))

    def point_at(self, address: int) -> None:
        if status := _libcuda().cuTensorMapReplaceAddress(self.place, ctypes.c_void_p(address)):
            checked((driver.CUresult(status),))


class Pointer:
    def __init__(self) -> None:
        self._value = ctypes.c_void_p()
        self.place = ctypes.addressof(self._value)

    def point_at(self, address: int) -> None:
        self._value.value = address


class Launcher:
    """A kernel with its grid and arguments. It must begin by waiting for the kernel before it."""

    def __init__(
        self,
        source: str,
        name: str,
        sizes: tuple[int, int, int],
        addressed: Sequence[TensorMap | Pointer],
        fixed: Sequence["ctypes.Array[Any]"],
    ) -> None:
        """`sizes` are the thread blocks, and the threads and shared bytes of each.

        The kernel's first arguments take new addresses at each call, and the rest are fixed.
        """
        self._config = config = _config(*sizes)
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
        self._device = torch.cuda.current_device()
        use_context(self._device)
        self._function = _loaded(source, name, sizes[2], self._device)
        self._addressed, self._fixed = addressed, fixed
        places = [*(each.place for each in addressed), *map(ctypes.addressof, fixed)]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self._addresses: list[int | None] = [None] * len(addressed)
        self._lock = threading.Lock()  # the driver has copied the arguments when a launch returns

    def __call__(self, stream: int, addresses: Sequence[int | None]) -> None:
        use_context(self._device)
        with self._lock:
            for at, address in enumerate(addresses):
                if address is not None and address != self._addresses[at]:
                    self._addressed[at].point_at(address)
                    self._addresses[at] = address
            self._config.hStream = stream
            places = ctypes.addressof(self._places)
            checked(driver.cuLaunchKernelEx(self._config, self._function, places, 0))
