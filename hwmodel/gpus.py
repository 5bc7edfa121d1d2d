"""NVIDIA's GPUs, through NVML. Nothing here changes a setting."""

from __future__ import annotations


def gpu_ids() -> list[str]:
    """Their UUIDs, which CUDA takes too. There are none without the driver or the extra `gpu`."""
    try:
        import pynvml
    except ImportError:
        return []
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return list(map(pynvml.nvmlDeviceGetUUID, handles))
    finally:
        pynvml.nvmlShutdown()
