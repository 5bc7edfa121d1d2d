"""The paper's benchmark programs, to run or to simulate."""

from lpel.simulation.workloads import des, faces, fft

__all__ = ["des", "faces", "fft"]
