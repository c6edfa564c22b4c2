"""A kernel can ask L2 to keep its data. Such lines outlast both an eviction and the kernel."""

import functools

import torch

from machmeter.gpu.driver import bindings, call_driver


def release_lines() -> None:
    """Makes persisting lines ordinary ones, which can be evicted."""
    if _is_supported(torch.cuda.current_device()):
        call_driver("cuCtxResetPersistingL2Cache")


def close_window(stream: int) -> None:
    """A window that a call set on the stream would apply to whatever is timed next."""
    if _is_supported(torch.cuda.current_device()):
        window = bindings().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        call_driver("cuStreamSetAttribute", stream, window, bindings().CUstreamAttrValue())
        release_lines()


@functools.cache
def _is_supported(device_index: int) -> bool:
    size = bindings().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE
    return bool(call_driver("cuDeviceGetAttribute", size, device_index)[0])
