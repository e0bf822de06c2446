"""An isolation forest: grown by scikit-learn, then walked in JAX so that a defence can use it."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Feedback
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.monitors.base import ContextMonitor
from mithridate.bandits.monitors.usual import Usual, most_unusual, usual_contexts
from mithridate.core.parts import part

# Trees grown on 256 rows are at most this deep.
_DEPTH = 8


class Forest(NamedTuple):
    """Complete binary trees: node i has the children 2i + 1 and 2i + 2."""

    features: Array
    thresholds: Array
    lengths: Array  # of the path that ends at each node of the last level


class Grown(NamedTuple):
    forest: Forest
    items: Usual  # the forest sees each context less its item's offset


def _expected_depth(rows: int) -> float:
    """The mean depth at which a tree on this many rows would isolate one (Liu et al., 2008)."""
    if rows <= 2:
        return rows - 1.0
    return float(2 * (np.log(rows - 1) + np.euler_gamma) - 2 * (rows - 1) / rows)


@part
class IsolationForest(ContextMonitor):
    """How few random splits isolate a context."""

    trees: Annotated[int, Field(ge=1, le=1_000)] = 50

    def fit(self, clean: Feedback, problem: Problem) -> Grown:
        from sklearn import ensemble

        contexts, ids, available = slates = Slate.of(clean.requests, problem)
        items = usual_contexts(slates, problem)
        rows = np.asarray(contexts - items.offset(ids))[available]
        grown = ensemble.IsolationForest(n_estimators=self.trees, random_state=0).fit(rows)
        shape = (self.trees, 2 ** (_DEPTH + 1) - 1)
        features, lengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        # An infinite threshold sends every row left, down from an early leaf to the last level.
        thresholds = np.full(shape, np.inf, np.float32)
        for index, tree in enumerate(estimator.tree_ for estimator in grown.estimators_):
            waiting = [(0, 0, 0)]
            while waiting:
                node, place, depth = waiting.pop()
                if tree.children_left[node] < 0:
                    bottom = (place + 1) * 2 ** (_DEPTH - depth) - 1
                    lengths[index, bottom] = depth + _expected_depth(tree.n_node_samples[node])
                    continue
                features[index, place] = tree.feature[node]
                thresholds[index, place] = tree.threshold[node]
                waiting.append((tree.children_left[node], 2 * place + 1, depth + 1))
                waiting.append((tree.children_right[node], 2 * place + 2, depth + 1))
        return Grown(Forest(*map(jnp.asarray, (features, thresholds, lengths))), items)

    def score(self, state: Grown, inputs: Slate) -> tuple[Grown, Array]:
        def path_length(tree: Forest, row: Array) -> Array:
            def descend(_: Array, node: Array) -> Array:
                return 2 * node + jnp.where(row[tree.features[node]] > tree.thresholds[node], 2, 1)

            return tree.lengths[jax.lax.fori_loop(0, _DEPTH, descend, 0)]

        def mean_length(row: Array) -> Array:
            return jax.vmap(path_length, (0, None))(state.forest, row).mean()

        rows = inputs.contexts - state.items.offset(inputs.ids)
        return state, most_unusual(-jax.vmap(jax.vmap(mean_length))(rows), inputs)
