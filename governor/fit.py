"""Fits the paper's predictor to sample data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

# Changes are at least period / alpha apart, so a smaller alpha would all but freeze the policy.
_LEAST_ALPHA = 0.05


def fit_alpha(samples: Sequence[float]) -> float:
    """The alpha whose moving average predicts each next sample with the least squared error."""
    series = np.asarray(samples, float)

    def squared_error(alpha: float) -> float:
        predicted = lfilter([alpha], [1, alpha - 1], series[:-1])
        return float(np.sum((series[1:] - predicted) ** 2))

    return float(minimize_scalar(squared_error, bounds=(_LEAST_ALPHA, 1), method="bounded").x)
