"""Random draws that NumPy lacks."""

import numpy as np
from numpy.random import Generator


def log_uniform(rng: Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def any_turn_rad(rng: Generator) -> tuple[float, float, float]:
    """Angles about x, y and z that point the z axis anywhere, evenly."""
    return float(np.arccos(rng.uniform(-1, 1))), 0.0, rng.uniform(0, 2 * np.pi)


def pick(rng: Generator, **odds: float) -> str:
    """One of the keywords, by their odds, with `_` read as `-`."""
    weights = np.array(list(odds.values()))
    return str(rng.choice(list(odds), p=weights / weights.sum())).replace("_", "-")
