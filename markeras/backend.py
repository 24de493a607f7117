"""What differs between TensorFlow and JAX. Everything else is written once, in `keras.ops`.

Importing this module loads neither, and makes TensorFlow load quietly, whichever module asks for it first.
"""

import functools
import inspect
import logging
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

type Tensor = Any

_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_inlining = ContextVar("inlining", default=False)
# A trace for each shape is by design, and nothing that users can act on.
logging.getLogger("tensorflow").addFilter(lambda record: "triggered tf.function retracing" not in record.getMessage())
# Copies its input, less the log's banner and its INFO lines.
_FILTER = r"""
import os, re
noise = rb"(?m)^(WARNING: All log messages before absl|I\d{4} [\d:.]+ +\d+ \S+:\d+\] ).*\n"
while text := os.read(0, 1 << 16):
    os.write(2, re.sub(noise, b"", text))
"""


@contextmanager
def _without_start_up_lines() -> Iterator[None]:
    """Filter standard error. Another process does it, so that even the last words before a crash get out."""
    with ExitStack() as stack:
        with suppress(OSError):  # without a standard error or an interpreter to start, the lines stay
            original = os.dup(2)
            stack.callback(os.close, original)
            command = [sys.executable or "", "-I", "-S", "-c", _FILTER]
            # In a session of its own, Ctrl-C does not reach it.
            process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
            assert process.stdin
            stack.callback(_finish, process)
            os.dup2(process.stdin.fileno(), 2)
            stack.callback(os.dup2, original, 2)
        yield


def _finish(process: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):  # a process that another thread started may hold the pipe
        process.communicate(timeout=5)


class _QuietTensorFlow(SourceFileLoader):
    """TensorFlow's libraries log as they load, before they read TF_CPP_MIN_LOG_LEVEL, so no setting can stop them."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Below level 3 it logs the lack of a GPU, and oneDNN's fallbacks, as errors. Real ones are raised, or fatal.
        if name != "tensorflow" or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
            return None
        if (spec := PathFinder.find_spec(name, path)) and type(spec.loader) is SourceFileLoader:
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        with _without_start_up_lines():
            super().exec_module(module)


sys.meta_path.insert(0, _QuietTensorFlow)


def prefer_onednn() -> None:
    """TensorFlow leaves oneDNN off on processors with only AVX2, where it trains nearly twice as fast with it.

    Call it before TensorFlow loads, and only in our own processes: another program's networks are not `Frozen`.
    """
    if _IS_X86:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def is_jax() -> bool:
    import keras

    return keras.backend.backend() == "jax"


def jax_has_a_gpu() -> bool:
    return is_jax() and sys.modules["jax"].default_backend() == "gpu"


def compiled(function: Callable[..., Any], *, xla: bool = True) -> Callable[..., Any]:
    """Compile `function` once for each shape of its tensors and each value of its keyword-only arguments.

    `xla=False` gives a plain TensorFlow graph, or under JAX runs op by op. That is faster for convolutions on a CPU,
    and a must for FFTs: XLA's wait on their own thread pool there, and deadlock when as many run as there are cores.
    """
    if is_jax():
        import jax

        if not xla:
            return function
        parameters = inspect.signature(function).parameters.values()
        return jax.jit(function, static_argnames=[p.name for p in parameters if p.kind is p.KEYWORD_ONLY])

    import tensorflow as tf

    graph = tf.function(function, jit_compile=xla, autograph=False)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (function if _inlining.get() else graph)(*args, **kwargs)

    return call


class Frozen:
    """A trained Keras network for inference, traced once for every size, with its weights as constants.

    Given variables and a batch of one, TensorFlow hands oneDNN the kernels unpacked. On a processor without AVX-512,
    only its reference code takes those, and that is hundreds of times slower.
    """

    def __init__(self, network: Any) -> None:
        self.layers, self.input_shape, self.output_shape = network.layers, network.input_shape, network.output_shape
        self._call = network
        if not is_jax():
            import tensorflow as tf

            variables = (network.trainable_variables, network.non_trainable_variables)
            values = [[variable.numpy() for variable in some] for some in variables]
            signature = [tf.TensorSpec(network.input_shape)]
            self._call = tf.function(
                lambda batch: network.stateless_call(*values, batch)[0], signature, autograph=False
            )

    def __call__(self, batch: Tensor) -> Tensor:
        return self._call(batch)


def a_batch_of_one_is_slow() -> bool:
    """Whether TensorFlow's training could meet the reference code that `Frozen` avoids."""
    import numpy as np
    import tensorflow as tf

    has_avx512 = "X86_V4" in np.show_config("dicts")["SIMD Extensions"].get("found", ())
    return _IS_X86 and not has_avx512 and not tf.config.list_physical_devices("GPU")


@contextmanager
def without_xla() -> Iterator[None]:
    """Trace compiled functions into the caller's graph: stock TensorFlow Serving refuses forced XLA."""
    token = _inlining.set(True)
    try:
        yield
    finally:
        _inlining.reset(token)


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for indices known to be in range, without the wrap-around that `ops.take` pays for."""
    if is_jax():
        return table.at[index].get(mode="clip")

    import tensorflow as tf

    return tf.gather(table, index)


def nearest_marked(marked: Tensor) -> tuple[Tensor, Tensor]:
    """For each element, the flat indices of the nearest marked ones before and after it, or its own if it is marked.

    Both ends of the last axis must be marked.
    """
    from keras import ops

    if is_jax():
        from jax import lax

        # A compiled function cannot list the marked ones, since their number varies.
        index, axis = ops.reshape(ops.arange(marked.size, dtype="int32"), marked.shape), marked.ndim - 1
        before = lax.cummax(ops.where(marked, index, 0), axis)
        return before.ravel(), lax.cummin(ops.where(marked, index, marked.size), axis, reverse=True).ravel()
    flat = ops.reshape(marked, (-1,))
    listed, counted = ops.cast(ops.nonzero(flat)[0], "int32"), ops.cast(flat, "int32")
    passed = ops.cumsum(counted)
    return take_rows(listed, passed - 1), take_rows(listed, passed - counted)
