"""The default method still reaches its released figures on the benchmark, if that lies beside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "shared/benchmark"
RELEASED = {
    "series": {"body_rmse": 21.4, "near_rmse": 55.3, "false_objects": 2},
    "slices": {"body_rmse": 24.4, "near_rmse": 72.3, "false_objects": 15},
}
# Another processor's rounding moves the errors by far less.
SLACK = 1.03


@pytest.mark.skipif(not BENCHMARK.exists(), reason="needs the benchmark")
@pytest.mark.parametrize("name", RELEASED)
def test_the_benchmark_has_not_fallen(name, tmp_path, run_command):
    run_command("reduce", BENCHMARK / name / "cases", tmp_path)
    printed = subprocess.check_output([sys.executable, "-B", BENCHMARK / "score.py", tmp_path, name], text=True)
    score, released = json.loads(printed.splitlines()[-1]), RELEASED[name]
    assert all(score[figure] <= SLACK * released[figure] for figure in ("body_rmse", "near_rmse")), printed
    assert score["false_objects"] <= released["false_objects"] and not score["lost_objects"], printed
    assert score["least_metal_kept"] >= 0.98 and score["most_harm"] <= 1, printed
