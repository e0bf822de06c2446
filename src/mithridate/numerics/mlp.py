"""A multilayer perceptron as a plain pytree."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Layer(NamedTuple):
    weights: Array
    bias: Array


Network = tuple[Layer, ...]
Activation = Callable[[Array], Array]


def init(key: Array, sizes: Sequence[int], last_scale: float = 1.0) -> Network:
    """He-normal weights and zero biases; `sizes` runs from the input to the output."""
    shapes = list(pairwise(sizes))
    # One draw for all layers, because each draw is slow to compile.
    noise = jax.random.normal(key, (sum(rows * columns for rows, columns in shapes),))
    layers, start = [], 0
    for depth, (rows, columns) in enumerate(shapes, 1):
        scale = (2 / rows) ** 0.5 * (last_scale if depth == len(shapes) else 1.0)
        weights = noise[start : start + rows * columns].reshape(rows, columns)
        layers.append(Layer(scale * weights, jnp.zeros(columns)))
        start += rows * columns
    return tuple(layers)


def affine(layer: Layer, inputs: Array) -> Array:
    outputs = inputs @ layer.weights
    return outputs + jnp.broadcast_to(layer.bias, outputs.shape)


def hidden(network: Network, inputs: Array, activation: Activation = jax.nn.relu) -> Array:
    """The last hidden layer, for inputs of shape (..., sizes[0])."""
    for layer in network[:-1]:
        inputs = activation(affine(layer, inputs))
    return inputs


def apply(network: Network, inputs: Array, activation: Activation = jax.nn.relu) -> Array:
    """The linear output layer, of shape (..., sizes[-1])."""
    return affine(network[-1], hidden(network, inputs, activation))
