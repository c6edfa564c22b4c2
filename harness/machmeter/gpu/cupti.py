"""CUPTI's activity records say when each kernel and copy ran, on every stream.

This uses the library that torch has loaded. cupti-python would do the same, but its releases for
CUDA 12 need a cuda-bindings that torch excludes.
"""

import ctypes
import functools
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import torch

from machmeter.core import Call, Kernel, elf
from machmeter.gpu.graphs import short_name
from machmeter.gpu.torch_private import is_profiling

KERNEL = 10  # CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL; the plain kind would serialise them
COPIES = {1: "memcpy", 2: "memset", 22: "memcpy"}
# Every version of these records since CUDA 11 has begun with the same fields.
KERNEL_RECORD, COPY_RECORD = struct.Struct("=6xH8x2Q8xI8x8iI16xQ"), struct.Struct("=16x2QI")
BUFFER_BYTES, FORCED = 2**20, 1
MODULE_PROFILED = 3, 8  # this callback comes at each launch, with the kernel's cubin
RESOURCE, MODULE = struct.Struct("=16xQ"), struct.Struct("=I4x2Q")

_Pointer, _Size = ctypes.c_void_p, ctypes.c_size_t


class NoTrace(Exception):
    """CUPTI is absent, or a profiler is using it."""


class Activity(NamedTuple):
    start: int
    """Its unit is the nanosecond, unless a profiler has chosen another clock."""
    end: int
    device: int
    name: str
    launch: tuple[int, ...] = ()

    def as_kernel(self) -> Kernel:
        if not self.launch:
            return Kernel(name=self.name)
        registers, *extents, static, dynamic, local = self.launch
        return Kernel(
            name=short_name(self.name),
            grid=tuple(extents[:3]),
            block=tuple(extents[3:]),
            registers=registers,
            local_bytes=local,
            shared_bytes=static + dynamic,
        )


class Attachment:
    """While CUPTI is attached, a launch takes the host 0.6 µs longer.

    But each time that it attaches it makes a stream of 0.6 MiB, which nothing can destroy. So a
    process that lives on, unlike a worker, leaves it attached in the end, as torch's profiler does.
    """

    ends_left: float = 32
    is_left = False

    def end_if_affordable(self) -> None:
        self.is_left, self.ends_left = True, self.ends_left - 1
        if self.ends_left >= 0:
            self.end()

    def end(self) -> None:
        with suppress(NoTrace):
            if self.is_left:
                torch.cuda.synchronize()
                _call("Unsubscribe", _subscriber())  # this fails if a profiler has taken it over
                _call("Finalize")
        self.is_left = False


attachment = Attachment()
_lent: dict[int, "ctypes.Array[ctypes.c_uint64]"] = {}
_found: list[Activity] = []
_cubins: dict[int, bytes] = {}


def machine_code(call: Call) -> dict[str, str]:
    """Gives a digest for the name of each kernel that the call launches, if CUPTI knows it."""
    try:
        with tracing(with_cubins=True) as activities:
            call()
        names, by_name = {each.name for each in activities}, defaultdict(set)
        for cubin in _cubins.values():
            for name, digest in elf.digests_in(cubin, names).items():
                by_name[short_name(name)].add(digest)  # Triton's specialisations share a name
        return {name: elf.digest("".join(sorted(of)).encode()) for name, of in by_name.items()}
    except NoTrace:
        return {}
    finally:
        _cubins.clear()


@contextmanager
def tracing(*, with_cubins: bool = False) -> Iterator[list[Activity]]:
    """The list is filled at the end, in order of time."""
    if is_profiling():
        raise NoTrace("torch's profiler is running")
    activities: list[Activity] = []
    torch.cuda.synchronize()
    with ExitStack() as undo:
        with suppress(NoTrace):  # if a profiler has attached it, it stays so
            subscriber = _subscriber()
            undo.callback(attachment.end_if_affordable)
            undo.callback(_call, "Unsubscribe", subscriber)
            _call("EnableCallback", int(with_cubins), subscriber, *MODULE_PROFILED)
        _call("ActivityRegisterCallbacks", _LEND, _TAKE_BACK)
        undo.callback(_found.clear)
        undo.callback(lambda: activities.extend(sorted(_found)))
        undo.callback(_call, "ActivityFlushAll", FORCED)
        for kind in (KERNEL, *COPIES):
            _call("ActivityEnable", kind)
            undo.callback(_call, "ActivityDisable", kind)
        undo.callback(torch.cuda.synchronize)
        yield activities


def _subscriber() -> ctypes.c_void_p:
    _call("Subscribe", ctypes.byref(subscriber := _Pointer()), _KEEP_CUBIN, None)
    return subscriber


def _lend(address: list[int], size: list[int], most_records: list[int]) -> None:
    buffer = (ctypes.c_uint64 * (BUFFER_BYTES // 8))()
    _lent[ctypes.addressof(buffer)] = buffer
    address[0], size[0], most_records[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0


def _take_back(context: int, stream: int, address: int, size: int, used: int) -> None:
    record, advance = _Pointer(), _library().cuptiActivityGetNextRecord
    while used and not advance(_Pointer(address), _Size(used), ctypes.byref(record)):
        kind = ctypes.cast(record, ctypes.POINTER(ctypes.c_uint32))[0]
        if kind == KERNEL:
            registers, start, end, device, *rest, name = _fields(record, KERNEL_RECORD)
            text = ctypes.string_at(name).decode(errors="replace") if name else "kernel"
            _found.append(Activity(start, end, device, text, (registers, *rest)))
        elif kind in COPIES:
            start, end, device = _fields(record, COPY_RECORD)
            _found.append(Activity(start, end, device, COPIES[kind]))
    _lent.pop(address, None)


def _keep_cubin(own: int, domain: int, callback: int, data: int) -> None:
    if (domain, callback) == MODULE_PROFILED:
        module, size, address = _fields(_Pointer(*_fields(_Pointer(data), RESOURCE)), MODULE)
        if address and module not in _cubins:
            _cubins[module] = ctypes.string_at(address, size)


_KEEP_CUBIN = ctypes.CFUNCTYPE(None, _Pointer, ctypes.c_int, ctypes.c_int, _Pointer)(_keep_cubin)
_LEND = ctypes.CFUNCTYPE(None, *map(ctypes.POINTER, (_Pointer, _Size, _Size)))(_lend)
_TAKE_BACK = ctypes.CFUNCTYPE(None, _Pointer, ctypes.c_uint32, _Pointer, _Size, _Size)(_take_back)


def _fields(record: ctypes.c_void_p, layout: struct.Struct) -> tuple[int, ...]:
    return layout.unpack(ctypes.string_at(record, layout.size))


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cupti{function}")(*arguments):
        _library().cuptiGetResultString(status, ctypes.byref(text := ctypes.c_char_p()))
        raise NoTrace((text.value or b"").decode())


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")
    except OSError as absent:
        raise NoTrace(str(absent)) from None
