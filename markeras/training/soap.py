"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of each kernel's gradients. Keras has no such optimiser."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import keras
from keras import ops

from markeras.backend import Tensor

_MOMENTUM, _SQUARE_DECAY, _COVARIANCE_DECAY = 0.95, 0.99, 0.99
# The bases drift ever more slowly, and finding them takes an accelerator as long as dozens of steps.
_STEPS_PER_BASIS, _SETTLED_STEP, _SETTLED_STEPS_PER_BASIS = 40, 2000, 200
_EPSILON = 1e-8


class Soap(keras.optimizers.Optimizer):
    """A kernel has a basis for its taps, one for its inputs and one for its outputs. Biases get plain Adam."""

    def __init__(self, learning_rate: Any, **options: Any) -> None:
        super().__init__(learning_rate, **options)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        self._covariances, self._bases = (
            [[self.add_variable((side, side), start) for side in _sides(variable.shape)] for variable in variables]
            for start in ("zeros", "identity")
        )

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index, step = self._get_variable_index(variable), ops.cast(self.iterations + 1, "float32")
        mean, square, bases = self._means[index], self._squares[index], self._bases[index]
        for covariance, basis in zip(self._covariances[index], bases, strict=True):
            rows = ops.reshape(gradient, (basis.shape[0], -1))
            self.assign_add(covariance, (1 - _COVARIANCE_DECAY) * (rows @ ops.transpose(rows) - covariance))
            gradient = ops.matmul(ops.transpose(rows), basis)
        gradient = ops.reshape(gradient, variable.shape)
        self.assign_add(mean, (1 - _MOMENTUM) * (gradient - mean))
        self.assign_add(square, (1 - _SQUARE_DECAY) * (ops.square(gradient) - square))
        rate = learning_rate * ops.sqrt(1 - _SQUARE_DECAY**step) / (1 - _MOMENTUM**step)
        change = rate * mean * ops.rsqrt(square + _EPSILON**2)
        self.assign_sub(variable, _turn(change, [ops.transpose(basis) for basis in bases]))
        if index == len(self._bases) - 1:
            every = ops.where(step < _SETTLED_STEP, float(_STEPS_PER_BASIS), float(_SETTLED_STEPS_PER_BASIS))
            self._renew_bases((step < 5) | (step % every == 0))

    def _renew_bases(self, due: Tensor) -> None:
        """All of them under one condition, because an accelerator halts at each."""
        kernels = [index for index, bases in enumerate(self._bases) if bases]
        state = [[self._means[index], self._squares[index], *self._bases[index]] for index in kernels]
        values, covariances = (
            [[ops.convert_to_tensor(variable) for variable in own] for own in variables]
            for variables in (state, [self._covariances[index] for index in kernels])
        )
        renewed = ops.cond(due, lambda: list(map(_in_new_bases, values, covariances)), lambda: values)
        for variable, value in zip(chain(*state), chain(*renewed), strict=True):
            self.assign(variable, value)


def _in_new_bases(state: Sequence[Tensor], covariances: Sequence[Tensor]) -> list[Tensor]:
    mean, square, *bases = state
    fresh = [ops.eigh(one / (ops.max(one) + 1e-30) + 1e-6 * ops.eye(one.shape[0]))[1] for one in covariances]
    turns = [ops.transpose(old) @ new for old, new in zip(bases, fresh, strict=True)]
    return [_turn(mean, turns), _turn(square, [ops.square(turn) for turn in turns]), *fresh]


def _sides(shape: Sequence[int]) -> tuple[int, ...]:
    return (math.prod(shape[:-2]), *shape[-2:]) if len(shape) > 1 else ()


def _turn(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each axis by its matrix. Each product moves its axis to the end, so the last restores their order."""
    shape = values.shape
    for matrix in matrices:
        values = ops.transpose(ops.reshape(values, (matrix.shape[0], -1))) @ matrix
    return ops.reshape(values, shape)
