"""TensorFlow's start-up lines do not reach the user, and its errors do."""

import os
import subprocess
import sys

import pytest
from ct_files import write_series

BANNER = "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR\n"
ADVICE = "I0000 00:00:1798907273.564922   29515 port.cc:153] oneDNN custom operations are on.\n"
ERROR = "E0000 00:00:1798907284.754439   29588 cuda_dnn.cc:57] Unable to register cuDNN factory\n"
FATAL = "F0000 00:00:1798907273.564922   29515 cpu_feature_guard.cc:52] compiled to use AVX instructions\n"


def python(*arguments, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def load(tmp_path):
    """Load a stand-in for TensorFlow, which logs and then does `ending`."""

    def run(lines, ending="", **variables):
        (tmp_path / "tensorflow.py").write_text(f"import os\nos.write(2, {lines!r}.encode())\n{ending}")
        program = "import markeras.cli, tensorflow, os; os.write(2, b'after')"
        return python("-c", program, cwd=tmp_path, **variables)

    return run


def test_a_command_says_nothing_of_tensorflow(tmp_path):
    write_series(tmp_path / "in")
    result = python("-m", "markeras", "reduce", tmp_path / "in", tmp_path / "out", "--method", "nmar")
    assert (result.returncode, result.stderr) == (0, "")


def test_running_is_quiet_too_and_a_failed_operation_is_raised():
    program = """
import markeras, tensorflow as tf
tf.function(lambda x: tf.transpose(tf.concat([x > 0, x < 0], 0)))(tf.ones((4, 4)))
tf.debugging.check_numerics(float("nan"), "our own words")
"""
    errors = python("-c", program).stderr
    assert errors.startswith("Traceback") and "our own words" in errors.strip().splitlines()[-1]


def test_only_the_start_up_lines_go(load):
    assert load(BANNER + ADVICE + ERROR + "other\n" + ADVICE).stderr == ERROR + "other\nafter"


def test_the_last_words_before_a_crash_get_out(load):
    result = load(BANNER + FATAL, "os._exit(134)")
    assert (result.returncode, result.stderr) == (134, FATAL)


def test_a_failure_to_load_is_raised(load):
    assert load(ADVICE, "raise ImportError('no such library')").stderr.endswith("ImportError: no such library\n")


def test_level_0_shows_everything(load):
    assert load(BANNER + ADVICE, TF_CPP_MIN_LOG_LEVEL="0").stderr == BANNER + ADVICE + "after"


def test_the_commands_start_without_loading_it():
    result = python("-c", "import markeras.cli, sys; print({'keras', 'tensorflow'} & set(sys.modules))")
    assert result.stdout == "set()\n"
