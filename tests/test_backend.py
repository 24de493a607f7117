"""Convolutions stay out of oneDNN's reference code, on a processor that has only AVX2."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")

_INFERENCE = """
import markeras.backend
markeras.backend.prefer_onednn()
from markeras.simulation.phantoms import pelvis
hu = pelvis(64)
hu[30:34, 30:34] = 3071
for method in ("unet", "rl-arcnn"):
    markeras.reduce(hu, 6, method=method)
markeras.segment(hu / 1000 + 1, trust_polarity=True)
"""
_COMMAND = "from markeras.cli import main; main()"


def convolutions(code, *arguments):
    """The name of the kernel that ran each one."""
    only_avx2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
    environment = os.environ | only_avx2 | {"ONEDNN_VERBOSE": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment.pop("TF_ENABLE_ONEDNN_OPTS", None)
    log = subprocess.check_output([sys.executable, "-c", code, *arguments], env=environment, text=True, timeout=300)
    return [line.split(",")[6] for line in log.splitlines() if ",exec,cpu,convolution," in line]


def test_every_shipped_network_runs_on_fast_kernels():
    kernels = convolutions(_INFERENCE)
    assert len(kernels) > 50 and not [name for name in kernels if name.startswith("ref")]


def test_a_batch_of_one_trains_on_fast_kernels(shards, tmp_path, write_recipe):
    kernels = convolutions(_COMMAND, "train", write_recipe(tmp_path, steps=1, batch_size=1), shards, tmp_path / "run")
    assert len(kernels) > 20 and not [name for name in kernels if name.startswith("ref")]


def test_a_program_that_imports_markeras_keeps_tensorflows_own_choice():
    convolutions("import os, markeras.backend, tensorflow; assert 'TF_ENABLE_ONEDNN_OPTS' not in os.environ")
