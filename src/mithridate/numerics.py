"""Numerical pieces in JAX that both domains use.

In order: control flow, buffers of a fixed size, networks, linear models, Gaussian processes and the
search of a box.
"""

import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.core import Tracer
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

T = TypeVar("T")

Activation = Callable[[Array], Array]

Posterior = Callable[[Array], tuple[Array, Array]]

# Lets the sparse process factor its kernel in float32 when inducing points nearly coincide.
_JITTER = 1e-4

_TOLERANCE = 1e-6  # L-BFGS stops at a step that gains less

_HIDDEN, _STEPS, _BATCH = (64, 64), 300, 64  # of `train_network`


def when(condition: ArrayLike, change: Callable[[T], T], state: T) -> T:
    """Return `change(state)` if the condition holds, else `state`.

    A loop of zero or one turns updates in place; `lax.cond` would copy every buffer of the state,
    also when the condition is false.
    """
    if not isinstance(condition, Tracer):
        return change(state) if condition else state
    return jax.lax.fori_loop(0, condition.astype(jnp.int32), lambda _, old: change(old), state)


def pick(condition: ArrayLike, chosen: T, otherwise: T) -> T:
    """Choose one of two pytrees of the same shape."""
    if not isinstance(condition, Tracer):
        return chosen if condition else otherwise
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def read(array: Array, *index: Array) -> Array:
    """Return `array[index]` for scalar indices that are in range."""
    rest = array.shape[len(index) :]
    start = (*index, *(jnp.int32(0) for _ in rest))
    sizes = (1,) * len(index) + rest
    return lax.dynamic_slice(array, start, sizes, allow_negative_indices=False).reshape(rest)


def write(array: Array, value: Array, *index: Array) -> Array:
    """Return `array.at[index].set(value)` for scalar indices that are in range.

    XLA compiles a loop into a single kernel only if it holds no scatter, which `at[i].set` is.
    """
    start = (*index, *(jnp.int32(0) for _ in value.shape))
    block = value.reshape((1,) * len(index) + value.shape)
    return lax.dynamic_update_slice(array, block, start, allow_negative_indices=False)


def stream(seed: int | Array, name: str) -> Array:
    """Return the key of one named random stream. Fold a step into it for that step's draws."""
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))


class Ring(NamedTuple):
    """A ring buffer. `items` is a pytree whose leaves share their first axis."""

    items: Any
    pushed: Array

    @classmethod
    def empty(cls, capacity: int, like: Any) -> "Ring":
        """Make a buffer for items of the shapes and types of `like`."""
        items = jax.tree.map(lambda leaf: jnp.zeros((capacity, *leaf.shape), leaf.dtype), like)
        return cls(items, jnp.zeros((), jnp.int32))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    @property
    def size(self) -> Array:
        return jnp.minimum(self.pushed, self.capacity)

    @property
    def filled(self) -> Array:
        """Which slots hold an item."""
        return jnp.arange(self.capacity) < self.pushed

    def push(self, item: Any) -> "Ring":
        """Add an item, in place of the oldest if it is full."""
        slot = self.pushed % self.capacity
        items = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, slot, 0),
            self.items,
            item,
        )
        return Ring(items, self.pushed + 1)

    def at(self, number: Array) -> Any:
        """Return the item that was pushed as this one, counted from 0, if it is still held."""
        return self.take(number % self.capacity)

    def take(self, slots: Array) -> Any:
        """Return the items in some slots."""
        return jax.tree.map(lambda rows: jnp.take(rows, slots, 0, mode="clip"), self.items)

    def random_slots(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw filled slots, with replacement."""
        slots = jax.random.bits(key, shape) % jnp.maximum(self.size, 1).astype(jnp.uint32)
        return slots.astype(jnp.int32)

    def latest_slots(self, count: int) -> Array:
        """Return the newest slots, repeated if fewer than `count` are filled."""
        return (self.pushed - 1 - jnp.arange(count) % jnp.maximum(self.size, 1)) % self.capacity


class SlidingQuantiles(NamedTuple):
    """The latest values of a stream, kept in sorted order."""

    arrivals: Ring
    ascending: Array  # empty slots hold infinity, and so come last

    @classmethod
    def empty(cls, capacity: int) -> "SlidingQuantiles":
        """Make one that holds so many values."""
        return cls(Ring.empty(capacity, jnp.zeros(())), jnp.full(capacity, jnp.inf, jnp.float32))

    def push(self, value: Array) -> "SlidingQuantiles":
        """Add a value, in place of the oldest if it is full."""
        ring, order = self
        place = jnp.arange(ring.capacity)
        full = ring.pushed >= ring.capacity
        oldest = jnp.where(full, ring.take(ring.pushed % ring.capacity), jnp.inf)
        order = jnp.where(order < oldest, order, jnp.append(order[1:], jnp.inf))
        gap = jnp.sum(order < value)
        order = jnp.where(place < gap, order, jnp.where(place == gap, value, jnp.roll(order, 1)))
        return SlidingQuantiles(ring.push(value), order)

    def top(self, share: Array) -> Array:
        """Return the value that a fresh draw exceeds with about this probability."""
        size = self.arrivals.size
        above = jnp.maximum(jnp.round(share * (size + 1.0)), 1).astype(jnp.int32)
        return jnp.where(above > size, -jnp.inf, self.ascending[size - above])


class Layer(NamedTuple):
    """One dense layer of a network."""

    weights: Array
    bias: Array


Network = tuple[Layer, ...]


def init_network(key: Array, sizes: Sequence[int], last_scale: float = 1.0) -> Network:
    """Draw He-normal weights, with zero biases. `sizes` runs from the input to the output."""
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
    """Apply a layer, with no activation."""
    outputs = inputs @ layer.weights
    return outputs + jnp.broadcast_to(layer.bias, outputs.shape)


def last_hidden(network: Network, inputs: Array, activation: Activation = jax.nn.relu) -> Array:
    """Return the last hidden layer, for inputs of shape (..., sizes[0])."""
    for layer in network[:-1]:
        inputs = activation(affine(layer, inputs))
    return inputs


def apply_network(network: Network, inputs: Array, activation: Activation = jax.nn.relu) -> Array:
    """Return the linear output layer, of shape (..., sizes[-1])."""
    return affine(network[-1], last_hidden(network, inputs, activation))


def minimise(
    loss: Callable[[T, Array], Array], start: T, batches: Array, rate: float, decay: float = 0.0
) -> T:
    """Take an AdamW step for each of `batches`, at a cosine rate and with clipped gradients."""
    schedule = optax.cosine_decay_schedule(rate, len(batches))
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=decay)
    )

    def step(
        carry: tuple[T, optax.OptState], batch: Array
    ) -> tuple[tuple[T, optax.OptState], None]:
        parameters, moments = carry
        updates, moments = optimiser.update(jax.grad(loss)(parameters, batch), moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), None

    return jax.lax.scan(step, (start, optimiser.init(start)), batches)[0][0]


class Ridge(NamedTuple):
    """Online ridge regression, in square-root form.

    Rank-one updates of A⁻¹ itself lose definiteness in float32. Here A⁻¹ = WᵀW, which cannot.
    """

    root: Array  # W
    weights: Array  # θ = A⁻¹b

    @classmethod
    def prior(cls, n_features: int, ridge: float) -> "Ridge":
        """Return the state before any row, with A = ridge·I."""
        return cls(jnp.eye(n_features) / ridge**0.5, jnp.zeros(n_features))

    @classmethod
    def fit(cls, rows: Array, targets: Array, ridge: float) -> "Ridge":
        """Return the state after all these rows. A row of zeros changes nothing."""
        identity = jnp.eye(rows.shape[1])
        upper = jnp.linalg.qr(jnp.concatenate([rows, ridge**0.5 * identity]), mode="r")
        root = solve_triangular(upper, identity).T
        return cls(root, (root @ (targets @ rows)) @ root)

    def add(self, row: Array, target: Array) -> "Ridge":
        """Learn from one row."""
        whitened = self.root @ row
        variance = 1 + whitened @ whitened
        direction = whitened @ self.root
        root = self.root - jnp.outer(whitened, direction) / (variance + jnp.sqrt(variance))
        return Ridge(root, self.weights + direction * (target - row @ self.weights) / variance)

    def width(self, rows: Array) -> Array:
        """Return the length of each row in the norm of A⁻¹."""
        return jnp.linalg.norm(rows @ self.root.T, axis=-1)


class Gaussian(NamedTuple):
    """A normal distribution, as its mean and the matrix that whitens it."""

    mean: Array
    whitener: Array

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        """Return the one with zero mean and unit covariance."""
        return cls(jnp.zeros(size), jnp.eye(size))

    @classmethod
    def of(cls, mean: Array, covariance: Array, shrinkage: float) -> "Gaussian":
        """Make one with `shrinkage` times each variance added, so that units do not matter."""
        variances = jnp.diag(covariance)
        spread = jnp.sqrt(variances + 1e-8 * variances.mean() + 1e-20)
        identity = jnp.eye(len(mean))
        correlation = covariance / jnp.outer(spread, spread) + shrinkage * identity
        inverse = solve_triangular(jnp.linalg.cholesky(correlation), identity, lower=True)
        return cls(mean, inverse.T / spread[:, None])

    @classmethod
    def fit(cls, rows: Array, shrinkage: float, weights: Array | None = None) -> "Gaussian":
        """Fit one to rows, which may have weights."""
        shares = jnp.ones(len(rows)) if weights is None else weights
        shares = shares / shares.sum()
        mean = shares @ rows
        centred = rows - mean[None]
        return cls.of(mean, (centred * shares[:, None]).T @ centred, shrinkage)

    def whiten(self, rows: Array) -> Array:
        """Map rows to those of zero mean and unit covariance."""
        return (rows - jnp.broadcast_to(self.mean, rows.shape)) @ self.whitener

    def distance(self, rows: Array) -> Array:
        """Return the squared Mahalanobis distance over the dimension: about 1 for a typical row."""
        return jnp.mean(self.whiten(rows) ** 2, axis=-1)


def _rbf_kernel(left: Array, right: Array, length: float) -> Array:
    squares = jnp.sum(left**2, 1)[:, None] + jnp.sum(right**2, 1)[None] - 2 * left @ right.T
    return jnp.exp(-squares / (2 * length**2))


def _deviation(variance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(variance, 1e-8))


def _moments(count: Array, total: Array, squares: Array) -> tuple[Array, Array]:
    mean = total / jnp.maximum(count, 1.0)
    return mean, _deviation(squares / jnp.maximum(count, 1.0) - mean**2)


class ExactProcess(NamedTuple):
    """A Gaussian process. Each point adds a row to the inverse Cholesky factor; the rest are 0."""

    points: Array
    targets: Array
    inverse_factor: Array
    seen: Array

    @classmethod
    def empty(cls, capacity: int, size: int) -> "ExactProcess":
        """Make one with room for `capacity` points of `size` dimensions."""
        zeros = jnp.zeros((capacity, size)), jnp.zeros(capacity), jnp.zeros((capacity, capacity))
        return cls(*zeros, jnp.zeros((), jnp.int32))

    def add(self, point: Array, target: Array, length: float, noise: float) -> "ExactProcess":
        """Add a point, given the kernel's length scale and the variance of the noise."""
        row = self.inverse_factor @ _rbf_kernel(self.points, point[None], length)[:, 0]
        pivot = jnp.sqrt(jnp.maximum(1 + noise - row @ row, noise))
        inverse_row = (-row @ self.inverse_factor).at[self.seen].set(1.0) / pivot
        return ExactProcess(
            self.points.at[self.seen].set(point),
            self.targets.at[self.seen].set(target),
            self.inverse_factor.at[self.seen].set(inverse_row),
            self.seen + 1,
        )

    def posterior(self, length: float, noise: float, standardised: bool = True) -> Posterior:
        """Return a function from points to their mean and standard deviation.

        Both are in standard units of the targets, unless `standardised` is false.
        """
        sums = self.targets.sum(), self.targets @ self.targets
        centre, scale = _moments(self.seen, *sums) if standardised else (0.0, 1.0)
        whitened = self.inverse_factor @ ((self.targets - centre) / scale)

        def predict(queries: Array) -> tuple[Array, Array]:
            projected = _rbf_kernel(queries, self.points, length) @ self.inverse_factor.T
            return projected @ whitened, _deviation(1 - jnp.sum(projected**2, 1))

        return predict


class SparseProcess(NamedTuple):
    """The subset-of-regressors approximation. Its cost does not grow with the points seen.

    It leaves out the variance that the inducing points cannot explain. No data would shrink that,
    so an optimist would stay for ever in the corner farthest from them.
    """

    inducing: Array
    projection: Array  # the inverse Cholesky factor of the inducing points' kernel
    gram: Array  # sums over the points seen, of the vector (features, 1, target) with itself

    @classmethod
    def empty(cls, inducing: Array, length: float) -> "SparseProcess":
        """Make one on these inducing points."""
        identity = jnp.eye(len(inducing))
        factor = jnp.linalg.cholesky(_rbf_kernel(inducing, inducing, length) + _JITTER * identity)
        projection = solve_triangular(factor, identity, lower=True)
        return cls(inducing, projection, jnp.zeros((len(inducing) + 2,) * 2))

    @property
    def seen(self) -> Array:
        return self.gram[-2, -2]

    def _features(self, points: Array, length: float) -> Array:
        return _rbf_kernel(points, self.inducing, length) @ self.projection.T

    def add(self, point: Array, target: Array, length: float, noise: float) -> "SparseProcess":
        """Add a point, as `ExactProcess.add` does."""
        row = jnp.concatenate([self._features(point[None], length)[0], jnp.ones(1), target[None]])
        return self._replace(gram=self.gram + jnp.outer(row, row))

    def posterior(self, length: float, noise: float, standardised: bool = True) -> Posterior:
        """Return the posterior, as `ExactProcess.posterior` does."""
        gram, identity = self.gram, jnp.eye(len(self.inducing))
        centre, scale = _moments(self.seen, *gram[-2:, -1]) if standardised else (0.0, 1.0)
        factor = jnp.linalg.cholesky(gram[:-2, :-2] + noise * identity)
        inverse = solve_triangular(factor, identity, lower=True)
        whitened = inverse @ (gram[:-2, -1] - centre * gram[:-2, -2]) / scale

        def predict(queries: Array) -> tuple[Array, Array]:
            projected = self._features(queries, length) @ inverse.T
            return projected @ whitened, _deviation(noise * jnp.sum(projected**2, 1))

        return predict


def latin_hypercube(key: Array, count: int, size: int) -> Array:
    """Draw points in the unit box, with one in each of `count` equal strips of every axis."""
    order_key, offset_key = jax.random.split(key)
    strips = jnp.argsort(jax.random.uniform(order_key, (count, size)), axis=0)
    return (strips + jax.random.uniform(offset_key, (count, size))) / count


def lowest_in_box(loss: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """Minimise over the unit box by L-BFGS, on angles whose squared sines cannot leave it."""

    def of_angles(angles: Array) -> Array:
        return loss(jnp.sin(angles) ** 2)

    search = optax.scale_by_backtracking_linesearch(max_backtracking_steps=8, decrease_factor=0.4)
    solver = optax.lbfgs(linesearch=search)

    def step(carry: Any) -> Any:
        taken, _, angles, memory = carry
        value, slope = jax.value_and_grad(of_angles)(angles)
        move, memory = solver.update(
            slope, memory, angles, value=value, grad=slope, value_fn=of_angles
        )
        gain = value - of_angles(angles + move)
        return taken + 1, gain, jnp.where(gain > 0, angles + move, angles), memory

    first = jnp.arcsin(jnp.sqrt(start))
    carry = 0, jnp.float32(jnp.inf), first, solver.init(first)
    carry = jax.lax.while_loop(lambda now: (now[0] < steps) & (now[1] > _TOLERANCE), step, carry)
    return jnp.sin(carry[2]) ** 2


@jax.jit
def train_network(inputs: Array, rewards: Array) -> Network:
    """Fit a network with SiLU activations to the standardised rewards."""
    targets = (rewards - rewards.mean()) / (rewards.std() + 1e-8)

    def loss(network: Network, rows: Array) -> Array:
        return jnp.mean(
            (apply_network(network, inputs[rows], jax.nn.silu)[:, 0] - targets[rows]) ** 2
        )

    network_key, batch_key = jax.random.split(jax.random.key(0))
    network = init_network(network_key, (inputs.shape[1], *_HIDDEN, 1), last_scale=0.1)
    batches = jax.random.randint(batch_key, (_STEPS, _BATCH), 0, len(inputs))
    return minimise(loss, network, batches, rate=0.003)
