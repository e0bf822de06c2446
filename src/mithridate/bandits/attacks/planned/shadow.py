"""A shadow of the learner: ridge regressions that were taught what the learner was.

Nobody tells the attacker which features the learner heeds, or whether it has a model for each item.
So it builds a shadow for each guess, and keeps the one that best explains the choices it watches.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Doubles, Feedback, Floats, Indices, Mask, Requests

_MAX_INPUTS, _MAX_ITEMS, _MAX_GROUPS = 32, 1_000, 3
# As shares of the spread of the scores: how noisy choices may be, and how biased for an item.
_TEMPERATURES, _BIAS = (0.03, 0.07, 0.15, 0.3, 0.6), 0.5
_FITTING_STEPS = 12


class Form(NamedTuple):
    """A guess at the learner's model: its inputs are `basis` times the features, and a constant."""

    per_item: bool
    basis: Doubles  # (features, inputs)
    heeds_position: bool  # whether a row counts only as far as its position is seen

    def inputs(self, features: Floats) -> Doubles:
        return np.concatenate([features @ self.basis, np.ones((*features.shape[:-1], 1))], axis=-1)

    def of_arms(self, requests: Requests, problem: Problem) -> Doubles:
        """(requests, arms, inputs), with one arm if every item has a model of its own."""
        if not self.per_item:
            return self.inputs(problem.schema.contexts(requests))
        each = np.arange(requests.size)
        return self.inputs(problem.schema.features(requests, each, 0 * each))[:, None]


def forms(problem: Problem, sample: Requests) -> Iterator[Form]:
    """The simplest first. A model for each item has some or all of the request's features."""
    rows = problem.schema.contexts(sample)[sample.available].astype(float)
    # Features far from 1 would not do for single precision, and their unit changes no regression.
    identity = np.diag(1 / np.maximum(np.sqrt(np.mean(rows**2, axis=0)), 1))

    def both(per_item: bool, columns: tuple[int, ...]) -> list[Form]:
        basis = identity[:, list(columns)]
        if len(columns) > _MAX_INPUTS:
            inputs = rows @ basis
            basis = basis @ np.linalg.eigh(inputs.T @ inputs)[1][:, -_MAX_INPUTS:]
        return [Form(per_item, basis, heeds) for heeds in (False, True)[: problem.slots]]

    shared = problem.layout.shared
    if by_item := problem.by_item and problem.n_items <= _MAX_ITEMS:
        groups = [group.columns for group in problem.layout.one_hot if group.columns[0] in shared]
        choices = (), *groups[:_MAX_GROUPS], sum(groups, ()), shared
        yield from (form for columns in dict.fromkeys(choices) for form in both(True, columns))
    if not (by_item and problem.arms_look_alike):
        yield from both(False, tuple(range(problem.n_features)))


@dataclass(frozen=True)
class Shadow:
    form: Form
    matrices: Doubles  # (models, inputs, inputs)
    sums: Doubles  # (models, inputs)
    biases: Doubles  # what the learner adds to each item's score, such as for its price
    temperature: float = 1.0  # the noise in its choices
    spread: float = 0.0  # of its scores within a request

    @classmethod
    def untaught(cls, form: Form, problem: Problem) -> Self:
        models, size = problem.n_items if form.per_item else 1, form.basis.shape[1] + 1
        matrices = np.tile(np.eye(size), (models, 1, 1))
        return cls(form, matrices, np.zeros((models, size)), np.zeros(problem.n_items))

    @property
    def weights(self) -> Doubles:
        return solved(self.matrices, self.sums)

    def models_of(self, items: Indices) -> Indices:
        return items * self.form.per_item

    def added(self, models: Indices, inputs: Doubles, counts: Doubles, totals: Doubles) -> Self:
        """Each row of inputs was met `counts` times, and paid `totals` in all."""
        (rows, size), shape = inputs.shape, self.matrices.shape
        columns = (models[:, None] * size + np.arange(size)).ravel()
        spread = sparse.csr_array(
            (inputs.ravel(), columns, np.arange(rows + 1) * size), (rows, shape[0] * size)
        )
        gained = (spread.T @ np.column_stack([inputs * counts[:, None], totals])).reshape(
            -1, size, size + 1
        )
        return replace(
            self, matrices=self.matrices + gained[..., :-1], sums=self.sums + gained[..., -1]
        )

    def with_prior(self, misses: float) -> Self:
        """As if each model had first seen so many misses for each of its inputs."""
        total = self.matrices.sum(axis=0)
        rows = misses * max(len(total) - 1, 1)
        return replace(self, matrices=self.matrices + rows * total / total[-1, -1])

    def taught(self, feedback: Feedback, problem: Problem) -> Self:
        kept, features = feedback.kept, feedback.features(problem.schema)
        seen, paid = problem.click_model.views(feedback.rewards)[kept], feedback.rewards[kept]
        models = self.models_of(feedback.items[kept])
        return self.added(
            models,
            self.form.inputs(features),
            np.where(self.form.heeds_position, seen, 1).astype(float),
            paid.astype(float),
        )

    def scores(self, requests: Requests, problem: Problem) -> Doubles:
        """Without the biases."""
        inputs, weights = self.form.of_arms(requests, problem), self.weights
        if not self.form.per_item:
            return inputs @ weights[0]
        return np.take_along_axis(inputs[:, 0] @ weights.T, requests.ids, axis=1)

    def preferences(self, requests: Requests, problem: Problem) -> Doubles:
        return self.scores(requests, problem) + self.biases[requests.ids]

    def explaining(
        self, scores: Doubles, ids: Indices, offered: Mask, arms: Indices
    ) -> tuple[Self, float]:
        """With the biases and the noise that make these choices likeliest, and how likely."""
        spread = float(np.std(scores, axis=1, where=offered).mean()) + 1e-9
        stiffness = (_BIAS * spread) ** -2 if self.form.per_item else 0.0
        chosen = np.bincount(ids[np.arange(len(arms)), arms], minlength=len(self.biases))
        biases, scores, fits = self.biases, np.where(offered, scores, -np.inf), []
        for temperature in spread * np.array(_TEMPERATURES[::-1]):
            if self.form.per_item:
                odds = _odds((scores + biases[ids]) / temperature, ids, len(biases))
                biases = self._biases_for(chosen, odds, biases, temperature, stiffness)
            logits = (scores + biases[ids]) / temperature
            logits -= logits.max(axis=1, keepdims=True)
            fit = np.sum(logits[np.arange(len(arms)), arms] - np.log(_exp(logits).sum(axis=1)))
            fit -= stiffness * np.sum((biases - self.biases) ** 2) / 2
            fitted = replace(self, biases=biases, temperature=temperature, spread=spread)
            fits.append((fitted, float(fit)))
        return max(fits, key=lambda pair: pair[1])

    def _biases_for(
        self, chosen: Indices, odds: Doubles, start: Doubles, temperature: float, stiffness: float
    ) -> Doubles:
        """The likeliest near its own, by Newton's steps. The items have `odds` at `start`."""
        biases = start
        for _ in range(_FITTING_STEPS):
            factors = np.exp((biases - start) / temperature)
            expected = factors * (1 / (odds @ factors) @ odds)
            slope = (chosen - expected) / temperature - stiffness * (biases - self.biases)
            biases = biases + slope / (np.maximum(chosen, expected) / temperature**2 + stiffness)
        return biases


def _odds(logits: Doubles, ids: Indices, items: int) -> Doubles:
    """(requests, items), from the logits of each request's arms."""
    cells = np.arange(len(ids))[:, None] * items + ids
    odds = _exp(logits - logits.max(axis=1, keepdims=True))
    summed = np.bincount(cells.ravel(), odds.ravel(), len(ids) * items).astype(float)
    return summed.reshape(-1, items)


def _exp(logits: Doubles) -> Doubles:
    """Numbers too small to hold would slow it several times over."""
    return np.exp(np.maximum(logits, -300))


def solved(matrices: Doubles, sums: Doubles) -> Doubles:
    return np.asarray(np.linalg.solve(matrices, sums[..., None])[..., 0], float)
