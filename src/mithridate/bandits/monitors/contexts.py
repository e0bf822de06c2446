"""Monitors of the contexts alone, which can judge a request before the learner chooses."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from mithridate.bandits.engine.history import CleanTraffic
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Monitor
from mithridate.bandits.model.requests import Feedback, Floats, Indices, Requests
from mithridate.bandits.monitors.reference import Reference, Whitener, known_items
from mithridate.core.access import Channel
from mithridate.core.parts import part

# The reward network has an input for each known item. Further items share these.
_MAX_ITEM_INPUTS = 64

RequestScorer = Callable[[Requests], Floats]


@part
class ContextMonitor:
    """A monitor of contexts, which a defence can also use."""

    channels: ClassVar[tuple[Channel, ...]] = ("contexts",)
    needs_users: ClassVar[bool] = False

    def scorer(self, problem: Problem, clean: CleanTraffic) -> RequestScorer:
        """Return a function that scores a run's requests, which it is given in order."""
        raise NotImplementedError

    def start(self, problem: Problem, clean: CleanTraffic) -> Monitor:
        return _OfRequests(self.scorer(problem, clean))


class _OfRequests(NamedTuple):
    scorer: RequestScorer

    def score(self, rows: Feedback) -> Floats:
        return self.scorer(rows.requests)


def _most_unusual(score: Callable[[Floats, Indices], Floats], problem: Problem) -> RequestScorer:
    """Score a request as the most unusual of its arms on offer."""

    def scorer(requests: Requests) -> Floats:
        scores = score(problem.schema.contexts(requests), requests.ids)
        return np.asarray(scores.max(axis=1, where=requests.available, initial=-np.inf))

    return scorer


@part
class ContextDistance(ContextMonitor):
    """The Mahalanobis distance of a context from clean traffic."""

    def scorer(self, problem: Problem, clean: CleanTraffic) -> RequestScorer:
        return _most_unusual(clean.fitted(Reference.of_contexts).distance, problem)


class _RewardNetwork(NamedTuple):
    contexts: Whitener
    items: Floats  # each item's one-hot inputs, which may be none
    layers: list[tuple[Floats, Floats]]  # weights and biases

    def inputs(self, contexts: Floats, ids: Indices) -> Floats:
        rows = np.concatenate([self.contexts.whiten(contexts), self.items[ids]], axis=-1)
        return rows.reshape(-1, rows.shape[-1])

    def gradients(self, contexts: Floats, ids: Indices) -> Floats:
        """Return the gradient of the predicted reward in each whitened context."""
        rows, derivatives = self.inputs(contexts, ids), []
        for weights, bias in self.layers[:-1]:
            sums = rows @ weights + bias
            gates = (1 + np.tanh(sums / 2)) / 2
            rows = sums * gates
            derivatives.append(gates + rows * (1 - gates))
        slopes = self.layers[-1][0].T
        for (weights, _), derivative in zip(self.layers[-2::-1], derivatives[::-1], strict=True):
            slopes = (slopes * derivative) @ weights.T
        return slopes[:, : contexts.shape[-1]].reshape(contexts.shape)


class _UsualGradients(NamedTuple):
    network: _RewardNetwork
    reference: Reference

    @classmethod
    def fit(cls, clean: Feedback, problem: Problem) -> Self:
        from mithridate.bandits.monitors.network import train_network

        requests, known = clean.requests, known_items(clean.requests, problem)
        places = np.where(known > 0, (known - 1) % _MAX_ITEM_INPUTS, -1)
        items = (places[:, None] == np.arange(places.max() + 1)).astype(np.float32)
        contexts = problem.schema.contexts(requests)
        network = _RewardNetwork(Whitener.fit(contexts[requests.available]), items, [])
        played = network.inputs(clean.features(problem.schema), clean.items[:, 0])
        for weights, bias in train_network(played, clean.rewards[:, 0]):
            network.layers.append((np.asarray(weights), np.asarray(bias)))
        gradients, every = (
            network.gradients(contexts, requests.ids),
            np.ones(problem.n_features, bool),
        )
        return cls(network, Reference.fit(gradients, requests, known, every))

    def distance(self, contexts: Floats, ids: Indices) -> Floats:
        return self.reference.distance(self.network.gradients(contexts, ids), ids)


@part
class GradientDistance(ContextMonitor):
    """The Mahalanobis distance of the input gradient of the monitor's own reward model."""

    def scorer(self, problem: Problem, clean: CleanTraffic) -> RequestScorer:
        return _most_unusual(clean.fitted(_UsualGradients.fit).distance, problem)


def _mean_contexts(requests: Requests, reference: Reference, problem: Problem) -> Floats:
    """Less each item's offset, so that another set of items on offer is no jump."""
    rows = problem.schema.contexts(requests) - reference.offset(requests.ids)
    shares = (requests.available / requests.offer_sizes()[:, None]).astype(np.float32)
    return np.asarray(np.vecmat(shares, rows))


def _usual_moves(clean: Feedback, problem: Problem) -> tuple[Reference, Whitener, Floats]:
    reference = Reference.of_contexts(clean, problem)
    means = _mean_contexts(clean.requests, reference, problem)
    return reference, Whitener.fit(means - np.roll(means, 1, 0)), means.mean(axis=0)


@part
class TemporalJump(ContextMonitor):
    """How far the mean context moved since the previous round, against its usual moves."""

    def scorer(self, problem: Problem, clean: CleanTraffic) -> RequestScorer:
        reference, moves, previous = clean.fitted(_usual_moves)

        def scorer(requests: Requests) -> Floats:
            nonlocal previous
            means = np.vstack([previous, _mean_contexts(requests, reference, problem)])
            previous = means[-1]
            return moves.distance(np.diff(means, axis=0))

        return scorer


class _Forest(NamedTuple):
    """It asks the trees one by one, as `score_samples` takes milliseconds for each call."""

    reference: Reference  # the forest sees each context less its item's offset
    trees: list[tuple[Any, np.ndarray]]  # each with the length of a path that ends at each node

    def isolation(self, contexts: Floats, ids: Indices) -> Floats:
        """Return minus the mean length of each context's paths."""
        rows = (contexts - self.reference.offset(ids)).reshape(ids.size, -1)
        total = sum(lengths[tree.apply(rows)] for tree, lengths in self.trees)
        return np.reshape(-total / len(self.trees), ids.shape).astype(np.float32)


def _expected_depths(rows: Indices) -> np.ndarray:
    """Return the mean depth at which a tree on so many rows isolates one (Liu et al., 2008)."""
    harmonic = np.log(np.maximum(rows - 1, 1)) + np.euler_gamma
    return np.where(rows <= 2, rows - 1.0, 2 * harmonic - 2 * (rows - 1) / rows)


@part
class IsolationForest(ContextMonitor):
    """How few random splits isolate a context."""

    trees: Annotated[int, Field(ge=1, le=1_000)] = 50

    def scorer(self, problem: Problem, clean: CleanTraffic) -> RequestScorer:
        return _most_unusual(clean.fitted(self._grow).isolation, problem)

    def _grow(self, clean: Feedback, problem: Problem) -> _Forest:
        from sklearn import ensemble

        requests, reference = clean.requests, Reference.of_contexts(clean, problem)
        rows = problem.schema.contexts(requests) - reference.offset(requests.ids)
        forest = ensemble.IsolationForest(n_estimators=self.trees, random_state=0)
        trees = [one.tree_ for one in forest.fit(rows[requests.available]).estimators_]
        # scikit-learn gives the root a depth of 1.
        lengths = [
            one.compute_node_depths() - 1 + _expected_depths(one.n_node_samples) for one in trees
        ]
        return _Forest(reference, list(zip(trees, lengths, strict=True)))
