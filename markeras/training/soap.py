"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of each kernel's gradients. Keras has no such optimiser."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from markeras.backend import Tensor

_MOMENTUM, _SQUARE_DECAY, _COVARIANCE_DECAY = 0.95, 0.99, 0.99
_STEPS_PER_BASIS = 40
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
        if bases:
            self._renew_bases(index, (step < 5) | (step % _STEPS_PER_BASIS == 0))

    def _renew_bases(self, index: int, due: Tensor) -> None:
        state = [self._means[index], self._squares[index], *self._bases[index]]
        mean, square, *bases = values = [ops.convert_to_tensor(variable) for variable in state]
        covariances = [ops.convert_to_tensor(covariance) for covariance in self._covariances[index]]

        def renewed() -> list[Tensor]:
            fresh = [ops.eigh(one / (ops.max(one) + 1e-30) + 1e-6 * ops.eye(one.shape[0]))[1] for one in covariances]
            turns = [ops.transpose(old) @ new for old, new in zip(bases, fresh, strict=True)]
            return [_turn(mean, turns), _turn(square, [ops.square(turn) for turn in turns]), *fresh]

        for variable, value in zip(state, ops.cond(due, renewed, lambda: values), strict=True):
            self.assign(variable, value)


def _sides(shape: Sequence[int]) -> tuple[int, ...]:
    return (math.prod(shape[:-2]), *shape[-2:]) if len(shape) > 1 else ()


def _turn(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Multiply each axis by its matrix. Each product moves its axis to the end, so the last restores their order."""
    shape = values.shape
    for matrix in matrices:
        values = ops.transpose(ops.reshape(values, (matrix.shape[0], -1))) @ matrix
    return ops.reshape(values, shape)
