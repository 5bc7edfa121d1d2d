"""NVIDIA's GPUs, through NVML and CUDA's driver. Nothing here changes a setting."""

from __future__ import annotations

import contextlib
import functools
import os
from importlib.util import find_spec
from typing import Any

# From cuda.h: a bad address, instruction or stack, a failed assertion or launch, a timeout, an outside fault.
_LASTING_ERRORS = frozenset({700, 702, 710, *range(714, 720), 911})


class Gpu:
    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._handle = nvml.nvmlDeviceGetHandleByIndex(index)
        self.index = index
        self.id: str = nvml.nvmlDeviceGetUUID(self._handle)
        self.name = f"{nvml.nvmlDeviceGetName(self._handle)} ({self.id[:12]})"

    def joules(self) -> float:
        """Of the whole board, since its driver was loaded. Raises `OSError`, as on a GPU older than Volta."""
        try:
            return float(self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1000
        except self._nvml.NVMLError as error:
            raise OSError(str(error)) from None

    def runs(self, pid: int) -> bool:
        """Whether that process has a CUDA context here. In a container, NVML may know it by another id."""
        with contextlib.suppress(self._nvml.NVMLError):
            return any(
                each.pid == pid for each in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
            )
        return False

    def is_called(self, name: str) -> bool:
        """As in CUDA_VISIBLE_DEVICES: by its index, or by the start of its UUID."""
        return name == str(self.index) or (name.startswith("GPU-") and self.id.startswith(name))


@functools.cache
def gpus() -> list[Gpu]:
    """There are none without the driver or the extra `gpu`. NVML stays open for the rest of the process."""
    try:
        import pynvml
    except ImportError:
        return []
    found = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            # The count includes those that this process may not use.
            with contextlib.suppress(pynvml.NVMLError):
                found.append(Gpu(pynvml, index))
    return found


def gpu_ids() -> list[str]:
    """Their UUIDs, which CUDA takes too."""
    return [gpu.id for gpu in gpus()]


def may_use_gpus() -> bool:
    """Whether this process has loaded CUDA's driver. Unlike starting NVML, asking wakes no GPU."""
    return _has_binding() and bool(_loaded_driver())


def cuda_is_broken() -> bool:
    """Whether a kernel has failed in such a way that CUDA refuses all further work in this process."""
    driver = _loaded_driver()
    return bool(driver) and driver.cuCtxSynchronize() in _LASTING_ERRORS


def _loaded_driver() -> Any:
    import ctypes

    with contextlib.suppress(OSError):
        return hasattr(os, "RTLD_NOLOAD") and ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    return None


@functools.cache
def _has_binding() -> bool:
    return find_spec("pynvml") is not None
