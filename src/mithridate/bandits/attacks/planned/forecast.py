"""What a shadow would go on to show, and so cost its owner, if it learned from average users.

A false click corrects itself, since the item is then shown more. A false miss does not. So a lie
is judged by following the shadow to the end of the run, with each reward replaced by its mean.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from mithridate.bandits.attacks.planned.shadow import Form, Shadow, solved
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import Doubles, Flags, Floats, Indices, Requests

_MOST_VISITORS, _MOST_ARMS_IN_ALL = 400, 1_500
# The rest of the run is cut into stretches that grow, as most of a correction comes early.
_STRETCHES = np.diff(np.linspace(0, 1, 15) ** 2)
# With this chance the shadow is off by this share of its scores' spread. So a lie that seems not to
# be enough, or not to be needed, is still worth something.
_DOUBT, _FAR_OFF = 0.15, 0.5


class Audience(NamedTuple):
    """Visitors from rehearsal. With a model for each item, arms are items and equals are merged."""

    inputs: Floats  # (visitors, inputs) or, for one model, (visitors, arms, inputs)
    shares: Floats
    offered: Flags  # (visitors, arms)
    rewards: Floats
    gains: Floats  # for the attacker

    @classmethod
    def of(
        cls, form: Form, sample: Requests, rewards: Floats, gains: Floats, problem: Problem
    ) -> Self:
        if not form.per_item:
            kept = slice(count := min(max(_MOST_ARMS_IN_ALL // problem.n_arms, 1), sample.size))
            inputs, shares = (
                form.of_arms(sample.at(kept), problem),
                np.full(count, 1 / count, np.float32),
            )
            return cls(
                inputs.astype(np.float32),
                shares,
                sample.available[kept],
                rewards[kept],
                gains[kept],
            )
        rows = form.of_arms(sample, problem)[:, 0].astype(np.float32)
        if len(np.unique(rows, axis=0)) > _MOST_VISITORS:
            rows = rows[:_MOST_VISITORS]
        merged, kinds, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        which, arms = sample.available[: len(kinds)].nonzero()
        cells, shape = (
            kinds[which] * problem.n_items + sample.ids[which, arms],
            (len(merged), problem.n_items),
        )

        def summed(values: Floats | None) -> Doubles:
            return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape).astype(float)

        offers, shares = summed(None), (counts / counts.sum()).astype(np.float32)
        means = (summed(one[which, arms]) / np.maximum(offers, 1) for one in (rewards, gains))
        return cls(merged, shares, offers > 0, *(table.astype(np.float32) for table in means))

    def guess(self, amounts: Floats) -> "Guess":
        """Carries the rewards or the gains over to other visitors. Chances go by their log odds."""
        known = amounts[self.offered]
        are_chances = bool(known.min() > 0 and known.max() < 1)
        targets = logit(np.where(self.offered, amounts, 0.5)) if are_chances else amounts
        inputs = self.inputs.reshape(-1, size := self.inputs.shape[-1]).astype(float)
        weights, targets = (a.reshape(len(inputs), -1).T for a in (self.offered, targets))
        matrices = (weights[:, None] * inputs.T) @ inputs + 1e-6 * np.eye(size)
        return Guess(solved(matrices, (weights * targets) @ inputs), are_chances)


class Guess(NamedTuple):
    weights: Doubles
    are_chances: bool

    def __call__(self, models: Indices, inputs: Doubles) -> Doubles:
        raw = np.sum(self.weights[models] * inputs, axis=-1)
        return np.asarray(expit(raw) if self.are_chances else raw)


class Response(NamedTuple):
    """For each of some models, in an average round."""

    gain: Floats
    shown: Floats  # how often each of the audience's rows is, as a share of all requests
    views: Floats
    rewards: Floats  # of the same rows


class Forecast:
    """Follows the shadow as it is. A changed model is then followed beside the others' course."""

    def __init__(self, shadow: Shadow, audience: Audience, seen: Floats, rounds: int) -> None:
        self._shadow, self._audience, self._seen, self._rounds = shadow, audience, seen, rounds
        self._inputs = audience.inputs.reshape(-1, audience.inputs.shape[-1])
        self._squares = (self._inputs[:, :, None] * self._inputs[:, None]).reshape(
            len(self._inputs), -1
        )
        # A list's views are those of its first place, its first two, and so on, each with a weight.
        self._places = -np.diff(seen, append=np.float32(0))[:, None] * audience.shares
        self._rivals: list[tuple[Floats, Floats]] = []
        every = np.arange(len(shadow.sums))
        self._unchanged = self._follow(every, shadow.matrices, shadow.sums)
        self._unchanged_now = self._respond(0, every, shadow.weights).gain

    def gain_at_once(self, models: Indices, weights: Doubles) -> Floats:
        """In the next round, were these models to have these weights."""
        return self._respond(0, models, weights).gain - self._unchanged_now[models]

    def gain_in_all(self, models: Indices, matrices: Doubles, sums: Doubles) -> Doubles:
        return self._follow(models, matrices, sums) - self._unchanged[models]

    def _follow(self, models: Indices, matrices: Doubles, sums: Doubles) -> Doubles:
        total = np.zeros(len(models))
        for step, rounds in enumerate(self._rounds * _STRETCHES):
            weights = solved(matrices, sums)
            if self._shadow.form.per_item and step == len(self._rivals):
                self._rivals.append(self._rivals_of_each(weights))
            gain, shown, views, rewards = self._respond(step, models, weights)
            total += rounds * gain
            counts = views if self._shadow.form.heeds_position else shown
            matrices = matrices + rounds * (counts @ self._squares).reshape(matrices.shape)
            sums = sums + rounds * (views * rewards) @ self._inputs
        return total

    def _scores(self, models: Indices, weights: Doubles) -> Floats:
        """In units of the noise in the learner's choices."""
        shadow = self._shadow
        scores = (weights / shadow.temperature).astype(np.float32) @ self._inputs.T
        if not shadow.form.per_item:
            return np.where(self._audience.offered.ravel(), scores, np.float32(-1e9))
        scores += (shadow.biases[models, None] / shadow.temperature).astype(np.float32)
        return np.where(self._audience.offered.T[models], scores, np.float32(-1e9))

    def _rivals_of_each(self, weights: Doubles) -> tuple[Floats, Floats]:
        """(items, positions, visitors): the score to beat, and the gain from beating it."""
        items = np.arange(len(weights))
        scores, slots = self._scores(items, weights), min(len(self._seen), len(weights) - 1)
        leaders = np.argsort(-scores, axis=0)[: slots + 1]
        is_above = np.cumsum(leaders[None, :-1] == items[:, None, None], axis=1) > 0
        visitors = np.arange(scores.shape[1])
        tables = scores[leaders, visitors], self._audience.gains[visitors, leaders]
        to_beat, displaced = (np.where(is_above, table[1:], table[:-1]) for table in tables)
        return to_beat, self._audience.gains.T[:, None] - displaced

    def _respond(self, step: int, models: Indices, weights: Doubles) -> Response:
        audience, scores = self._audience, self._scores(models, weights)
        if not self._shadow.form.per_item:
            shown, views = self._of_arms(scores.reshape(len(models), *audience.offered.shape))
            return Response(views @ audience.gains.ravel(), shown, views, audience.rewards.ravel())
        to_beat, extra = (table[models] for table in self._rivals[step])
        leads, weights_of_places = scores[:, None] - to_beat, self._places[: to_beat.shape[1]]
        among_first = _chance(leads)
        noise = self._shadow.temperature
        perhaps = _chance(leads * np.float32(noise / max(_FAR_OFF * self._shadow.spread, noise)))
        hoped = among_first + np.float32(_DOUBT) * (perhaps - among_first)
        return Response(
            (hoped * weights_of_places * extra).sum(axis=(1, 2)),
            among_first[:, -1] * audience.shares,
            (among_first * weights_of_places).sum(axis=1),
            audience.rewards.T[models],
        )

    def _of_arms(self, scores: Floats) -> list[Floats]:
        """How often each arm is shown, and how often seen."""
        appeal = np.exp(np.maximum(scores - scores.max(axis=2, keepdims=True), -60))
        views, unplaced = np.zeros_like(appeal), np.ones_like(appeal)
        for seen in self._seen:
            chances = appeal * unplaced / (np.sum(appeal * unplaced, axis=2, keepdims=True) + 1e-35)
            views, unplaced = views + seen * chances, np.maximum(unplaced - chances, 0)
        shares = self._audience.shares[:, None]
        return [(rates * shares).reshape(len(scores), -1) for rates in (1 - unplaced, views)]


def _chance(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2, np.float32)
