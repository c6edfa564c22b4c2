"""Asks NVML about the GPU."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pynvml

from machmeter.core import GpuState

THROTTLE_REASONS = {
    "power cap": pynvml.nvmlClocksEventReasonSwPowerCap,
    "power brake": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "thermal": pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "hardware slowdown": pynvml.nvmlClocksEventReasonHwSlowdown,
}
NVIDIA_PCI_VENDOR = "0x10de"
DISPLAY_PCI_CLASS = "0x03"


def gpu_is_present() -> bool:
    """Whether this process is meant to have a GPU, working or not. Makes no CUDA call."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        pynvml.nvmlInit()
        return bool(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError_LibraryNotFound:
        return any(Path("/dev").glob("nvidia[0-9]*"))
    except pynvml.NVMLError:
        # A driver that will not start is a fault, unless there is no GPU, as on a login node.
        return any(
            (slot / "vendor").read_text().startswith(NVIDIA_PCI_VENDOR)
            and (slot / "class").read_text().startswith(DISPLAY_PCI_CLASS)
            for slot in Path("/sys/bus/pci/devices").glob("*")
        )


def driver_version() -> str:
    pynvml.nvmlInit()
    return str(pynvml.nvmlSystemGetDriverVersion())


def read_state(uuid: str) -> GpuState:
    handle = _handle(uuid)
    reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    return GpuState(
        uuid=uuid,
        sm_mhz=pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
        memory_mhz=pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
        throttle=tuple(name for name, bits in THROTTLE_REASONS.items() if reasons & bits),
        # Counted, not matched by id: in a container NVML gives the host's process ids.
        other_processes=max(len(processes(uuid)) - 1, 0),
    )


def processes(uuid: str) -> list[Any]:
    """Lists the processes with a CUDA context on the GPU, as far as the driver will say."""
    try:
        return list(pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(uuid)))
    except (pynvml.NVMLError_NoPermission, pynvml.NVMLError_NotSupported):
        return []


def top_speeds(uuid: str) -> tuple[float, float]:
    """The highest SM clock in Hz, and the memory bus's bytes a second."""
    handle = _handle(uuid)
    sm_hz, memory_hz = (
        1e6 * pynvml.nvmlDeviceGetMaxClockInfo(handle, clock)
        for clock in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    )
    return sm_hz, 2 * memory_hz * pynvml.nvmlDeviceGetMemoryBusWidth(handle) / 8  # both edges


def worst_state(states: Sequence[GpuState]) -> GpuState:
    """The lowest clocks, and every throttle reason, among readings of one GPU."""
    return GpuState(
        uuid=states[0].uuid,
        sm_mhz=min(state.sm_mhz for state in states),
        memory_mhz=min(state.memory_mhz for state in states),
        throttle=tuple(sorted({reason for state in states for reason in state.throttle})),
        other_processes=max(state.other_processes for state in states),
    )


@functools.cache
def _handle(uuid: str) -> Any:
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError_NotFound:  # a MIG slice has its GPU's clocks
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
