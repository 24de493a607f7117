"""Timing of functions and of whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

MARKERAS = [sys.executable, "-m", "markeras"]
CLIENT = [sys.executable, Path(__file__).with_name("clients.py")]
# A process starts with its parent's peak memory, so the parent must be small.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_seconds(runs, repeats=3):
    """The best time of each named function, after one call to warm up. They take turns, so noise hits them alike."""
    best = dict.fromkeys(runs, float("inf"))
    for repeat in range(repeats + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            if repeat:
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def measure(*command: str | Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of a whole process."""
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    printed = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *command], env=quiet)
    seconds, peak = map(float, printed.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)
