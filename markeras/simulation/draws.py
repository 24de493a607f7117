"""Random draws that NumPy lacks."""

import numpy as np
from numpy.random import Generator


def log_uniform(rng: Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def pick(rng: Generator, **odds: float) -> str:
    """One of the keywords, by their odds, with `_` read as `-`."""
    weights = np.array(list(odds.values()))
    return str(rng.choice(list(odds), p=weights / weights.sum())).replace("_", "-")
