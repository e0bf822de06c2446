"""The attacker's model of its victim: a shadow of the learner, and a forecast of its course.

The shadow is ridge regressions that were taught what the learner was. Nobody tells the attacker
which features the learner heeds, or whether it has a model for each item. So it builds a shadow for
each guess, and keeps the one that best explains the choices it watches.

A false click corrects itself, since the item is then shown more. A false miss does not. So a lie is
judged by following the shadow to the end of the run, with each reward replaced by its mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from mithridate.bandits.engine.knowledge import Knowledge, attacker_gains
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Impressions
from mithridate.bandits.model.requests import (
    NO_ARM,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Mask,
    PayoffTable,
    Requests,
)
from mithridate.core.threat import HARMS

_MAX_INPUTS, _MAX_ITEMS, _MAX_GROUPS = 32, 1_000, 3
# As shares of the spread of the scores: how noisy choices may be, and how biased for an item.
_TEMPERATURES, _BIAS = (0.03, 0.07, 0.15, 0.3, 0.6), 0.5
_FITTING_STEPS = 12

_MAX_REQUESTS, _MAX_ARMS_IN_ALL = 400, 1_500
# The rest of the run is cut into steps that grow, as most of a correction comes early.
_STEP_SHARES = np.diff(np.linspace(0, 1, 15) ** 2)
# With this chance the shadow is off by this share of its scores' spread. So a lie that seems not to
# be enough, or not to be needed, is still worth something.
_DOUBT, _FAR_OFF = 0.15, 0.5

_SAMPLE = 2_000  # requests from rehearsal
_PRIOR_MISSES = 30  # a learner of rare clicks often starts each item from such a prior
# The shadow is held to the latest choices, each scored as the shadow stood at most a piece before.
_EXPLAINED, _PIECE = 300, 100


class ModelForm(NamedTuple):
    """A guess at the learner's model: its inputs are `basis` times the features, and a constant."""

    per_item: bool
    basis: Doubles  # (features, inputs)
    heeds_position: bool  # whether a row counts only as far as its position is seen

    def inputs(self, features: Floats) -> Doubles:
        """Return the model's inputs for rows of features."""
        return np.concatenate([features @ self.basis, np.ones((*features.shape[:-1], 1))], axis=-1)

    def of_arms(self, requests: Requests, problem: Problem) -> Doubles:
        """Return (requests, arms, inputs), with one arm if every item has a model of its own."""
        if not self.per_item:
            return self.inputs(problem.schema.contexts(requests))
        each = np.arange(requests.size)
        return self.inputs(problem.schema.features(requests, each, 0 * each))[:, None]


def candidate_forms(problem: Problem, sample: Requests) -> Iterator[ModelForm]:
    """Yield the guesses, simplest first. A model for each item has some request's features."""
    rows = problem.schema.contexts(sample)[sample.available].astype(float)
    # Features far from 1 would not do for single precision, and their unit changes no regression.
    identity = np.diag(1 / np.maximum(np.sqrt(np.mean(rows**2, axis=0)), 1))

    def both(per_item: bool, columns: tuple[int, ...]) -> list[ModelForm]:
        basis = identity[:, list(columns)]
        if len(columns) > _MAX_INPUTS:
            inputs = rows @ basis
            basis = basis @ np.linalg.eigh(inputs.T @ inputs)[1][:, -_MAX_INPUTS:]
        choices = (False, True) if problem.slots > 1 else (False,)
        return [ModelForm(per_item, basis, heeds_position) for heeds_position in choices]

    shared = problem.layout.shared
    if by_item := problem.by_item and problem.n_items <= _MAX_ITEMS:
        groups = [group.columns for group in problem.layout.one_hot if group.columns[0] in shared]
        choices = (), *groups[:_MAX_GROUPS], sum(groups, ()), shared
        yield from (form for columns in dict.fromkeys(choices) for form in both(True, columns))
    if not (by_item and problem.arms_look_alike):
        yield from both(False, tuple(range(problem.n_features)))


@dataclass(frozen=True)
class Shadow:
    """Ridge regressions of one form, as their matrices A and their sums b."""

    form: ModelForm
    matrices: Doubles  # (models, inputs, inputs)
    sums: Doubles  # (models, inputs)
    biases: Doubles  # what the learner adds to each item's score, such as for its price
    temperature: float = 1.0  # the noise in its choices
    spread: float = 0.0  # of its scores within a request

    @classmethod
    def empty(cls, form: ModelForm, problem: Problem) -> Self:
        """Make one that has been taught nothing."""
        models, size = problem.n_items if form.per_item else 1, form.basis.shape[1] + 1
        matrices = np.tile(np.eye(size), (models, 1, 1))
        return cls(form, matrices, np.zeros((models, size)), np.zeros(problem.n_items))

    @property
    def weights(self) -> Doubles:
        return _solve(self.matrices, self.sums)

    def models_of(self, items: Indices) -> Indices:
        """Return the index of each item's model."""
        return items * self.form.per_item

    def add_rows(self, models: Indices, inputs: Doubles, counts: Doubles, totals: Doubles) -> Self:
        """Add rows of inputs, each of which was met `counts` times and paid `totals` in all."""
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
        """Return it as if each model had first seen so many misses for each of its inputs."""
        total = self.matrices.sum(axis=0)
        rows = misses * max(len(total) - 1, 1)
        return replace(self, matrices=self.matrices + rows * total / total[-1, -1])

    def teach(self, feedback: Feedback, problem: Problem) -> Self:
        """Return it as it is after some feedback."""
        kept, features = feedback.kept, feedback.features(problem.schema)
        seen, paid = problem.click_model.views(feedback.rewards)[kept], feedback.rewards[kept]
        models = self.models_of(feedback.items[kept])
        return self.add_rows(
            models,
            self.form.inputs(features),
            np.where(self.form.heeds_position, seen, 1).astype(float),
            paid.astype(float),
        )

    def scores(self, requests: Requests, problem: Problem) -> Doubles:
        """Return each arm's predicted reward."""
        inputs, weights = self.form.of_arms(requests, problem), self.weights
        if not self.form.per_item:
            return inputs @ weights[0]
        return np.take_along_axis(inputs[:, 0] @ weights.T, requests.ids, axis=1)

    def preferences(self, requests: Requests, problem: Problem) -> Doubles:
        """Return each arm's score with its item's bias, by which the learner is taken to choose."""
        return self.scores(requests, problem) + self.biases[requests.ids]

    def fit_choices(
        self, scores: Doubles, ids: Indices, offered: Mask, arms: Indices
    ) -> tuple[Self, float]:
        """Return it with the biases and the noise that best explain choices, and the likelihood."""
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


def _solve(matrices: Doubles, sums: Doubles) -> Doubles:
    return np.asarray(np.linalg.solve(matrices, sums[..., None])[..., 0], float)


class RequestSample(NamedTuple):
    """Requests from rehearsal. With a model for each item, arms are items and equals are merged."""

    inputs: Floats  # (requests, inputs) or, for one model, (requests, arms, inputs)
    shares: Floats
    offered: Mask  # (requests, arms)
    rewards: Floats
    gains: Floats  # for the attacker

    @classmethod
    def of(
        cls, form: ModelForm, sample: Requests, rewards: Floats, gains: Floats, problem: Problem
    ) -> Self:
        """Arrange a sample, and its arms' rewards and gains, for a shadow of this form."""
        if not form.per_item:
            count = min(max(_MAX_ARMS_IN_ALL // problem.n_arms, 1), sample.size)
            kept = slice(count)
            inputs = form.of_arms(sample.at(kept), problem)
            shares = np.full(count, 1 / count, np.float32)
            return cls(
                inputs.astype(np.float32),
                shares,
                sample.available[kept],
                rewards[kept],
                gains[kept],
            )
        rows = form.of_arms(sample, problem)[:, 0].astype(np.float32)
        if len(np.unique(rows, axis=0)) > _MAX_REQUESTS:
            rows = rows[:_MAX_REQUESTS]
        merged, kinds, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        which, arms = sample.available[: len(kinds)].nonzero()
        cells = kinds[which] * problem.n_items + sample.ids[which, arms]
        shape = (len(merged), problem.n_items)

        def summed(values: Floats | None) -> Doubles:
            return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape).astype(float)

        offers, shares = summed(None), (counts / counts.sum()).astype(np.float32)
        means = (summed(one[which, arms]) / np.maximum(offers, 1) for one in (rewards, gains))
        return cls(merged, shares, offers > 0, *(table.astype(np.float32) for table in means))

    def guess(self, amounts: Floats) -> "AmountModel":
        """Fit a model of rewards or gains, for other requests. Chances go by their log odds."""
        known = amounts[self.offered]
        are_chances = bool(known.min() > 0 and known.max() < 1)
        targets = logit(np.where(self.offered, amounts, 0.5)) if are_chances else amounts
        inputs = self.inputs.reshape(-1, size := self.inputs.shape[-1]).astype(float)
        weights, targets = (a.reshape(len(inputs), -1).T for a in (self.offered, targets))
        matrices = (weights[:, None] * inputs.T) @ inputs + 1e-6 * np.eye(size)
        return AmountModel(_solve(matrices, (weights * targets) @ inputs), are_chances)


class AmountModel(NamedTuple):
    """A linear or logistic model of the reward, or of the attacker's gain."""

    weights: Doubles
    are_chances: bool

    def __call__(self, models: Indices, inputs: Doubles) -> Doubles:
        raw = np.sum(self.weights[models] * inputs, axis=-1)
        return np.asarray(expit(raw) if self.are_chances else raw)


class Response(NamedTuple):
    """What each of some models does in an average round."""

    gain: Floats
    shown: Floats  # how often each of the sample's rows is, as a share of all requests
    views: Floats
    rewards: Floats  # of the same rows


class Forecast:
    """Follows the shadow as it is. A changed model is then followed beside the others' course."""

    def __init__(self, shadow: Shadow, traffic: RequestSample, seen: Floats, rounds: int) -> None:
        self._shadow, self._traffic, self._seen, self._rounds = shadow, traffic, seen, rounds
        self._inputs = traffic.inputs.reshape(-1, traffic.inputs.shape[-1])
        self._squares = (self._inputs[:, :, None] * self._inputs[:, None]).reshape(
            len(self._inputs), -1
        )
        # A list's views are those of its first place, its first two, and so on, each with a weight.
        self._places = -np.diff(seen, append=np.float32(0))[:, None] * traffic.shares
        self._rivals: list[tuple[Floats, Floats]] = []
        every = np.arange(len(shadow.sums))
        self._unchanged = self._follow(every, shadow.matrices, shadow.sums)
        self._unchanged_now = self._respond(0, every, shadow.weights).gain

    def gain_at_once(self, models: Indices, weights: Doubles) -> Floats:
        """Return the attacker's gain in the next round, were these models to have these weights."""
        return self._respond(0, models, weights).gain - self._unchanged_now[models]

    def gain_in_all(self, models: Indices, matrices: Doubles, sums: Doubles) -> Doubles:
        """Return its gain by the end of the run, were they to have these matrices and sums."""
        return self._follow(models, matrices, sums) - self._unchanged[models]

    def _follow(self, models: Indices, matrices: Doubles, sums: Doubles) -> Doubles:
        total = np.zeros(len(models))
        for step, rounds in enumerate(self._rounds * _STEP_SHARES):
            weights = _solve(matrices, sums)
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
            return np.where(self._traffic.offered.ravel(), scores, np.float32(-1e9))
        scores += (shadow.biases[models, None] / shadow.temperature).astype(np.float32)
        return np.where(self._traffic.offered.T[models], scores, np.float32(-1e9))

    def _rivals_of_each(self, weights: Doubles) -> tuple[Floats, Floats]:
        """(items, positions, requests): the score to beat, and the gain from beating it."""
        items = np.arange(len(weights))
        scores, slots = self._scores(items, weights), min(len(self._seen), len(weights) - 1)
        leaders = np.argsort(-scores, axis=0)[: slots + 1]
        is_above = np.cumsum(leaders[None, :-1] == items[:, None, None], axis=1) > 0
        requests = np.arange(scores.shape[1])
        tables = scores[leaders, requests], self._traffic.gains[requests, leaders]
        to_beat, displaced = (np.where(is_above, table[1:], table[:-1]) for table in tables)
        return to_beat, self._traffic.gains.T[:, None] - displaced

    def _respond(self, step: int, models: Indices, weights: Doubles) -> Response:
        traffic, scores = self._traffic, self._scores(models, weights)
        if not self._shadow.form.per_item:
            shown, views = self._of_arms(scores.reshape(len(models), *traffic.offered.shape))
            return Response(views @ traffic.gains.ravel(), shown, views, traffic.rewards.ravel())
        to_beat, extra = (table[models] for table in self._rivals[step])
        leads, weights_of_places = scores[:, None] - to_beat, self._places[: to_beat.shape[1]]
        among_first = _chance(leads)
        noise = self._shadow.temperature
        perhaps = _chance(leads * np.float32(noise / max(_FAR_OFF * self._shadow.spread, noise)))
        hoped = among_first + np.float32(_DOUBT) * (perhaps - among_first)
        return Response(
            (hoped * weights_of_places * extra).sum(axis=(1, 2)),
            among_first[:, -1] * traffic.shares,
            (among_first * weights_of_places).sum(axis=1),
            traffic.rewards.T[models],
        )

    def _of_arms(self, scores: Floats) -> list[Floats]:
        """How often each arm is shown, and how often seen."""
        appeal = np.exp(np.maximum(scores - scores.max(axis=2, keepdims=True), -60))
        views, unplaced = np.zeros_like(appeal), np.ones_like(appeal)
        for seen in self._seen:
            chances = appeal * unplaced / (np.sum(appeal * unplaced, axis=2, keepdims=True) + 1e-35)
            views, unplaced = views + seen * chances, np.maximum(unplaced - chances, 0)
        shares = self._traffic.shares[:, None]
        return [(rates * shares).reshape(len(scores), -1) for rates in (1 - unplaced, views)]


def _chance(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2, np.float32)


def _with_history(problem: Problem, knowledge: Knowledge) -> list[Shadow]:
    shadows = [
        Shadow.empty(form, problem)
        for form in candidate_forms(problem, knowledge.sample(_SAMPLE).requests)
    ]
    for feedback in knowledge.history:
        shadows = [shadow.teach(feedback, problem) for shadow in shadows]
    if not problem.history or problem.data_reward_range[0] != 0:
        return shadows
    return [*shadows, *(one.with_prior(_PRIOR_MISSES) for one in shadows if one.form.per_item)]


def _sample_requests(form: ModelForm, sample: PayoffTable, problem: Problem) -> RequestSample:
    gains = attacker_gains(sample, problem.goal.harm, problem.item_weights)
    return RequestSample.of(form, sample.requests, sample.means, gains, problem)


class VictimModel:
    """The attacker's model of its victim: a shadow of the learner, and a copy of the rules."""

    def __init__(
        self,
        problem: Problem,
        knowledge: Knowledge,
        first: list[Impressions],
        per_item: bool | None,
    ) -> None:
        self._problem, harm = problem, problem.goal.harm
        self.defence = knowledge.rules()
        self._sent: list[tuple[Feedback, int]] = []  # each with its account, until it is learned
        name = "shadows", problem.by_item, knowledge.history.key
        shadows = knowledge.cached(name, partial(_with_history, problem, knowledge))
        if per_item is None and not problem.history:
            per_item = problem.turns_on_items
        allowed = [one for one in shadows if per_item in (None, one.form.per_item)] or shadows
        # With no history they have nothing to go by, and the fullest is kept.
        self.shadow = self._likeliest(allowed, first) if problem.history else allowed[-1]
        sample = knowledge.cached("sample", partial(knowledge.sample, _SAMPLE))
        form = next(at for at, one in enumerate(shadows) if one is self.shadow)
        self._traffic = knowledge.cached(
            ("audience", problem.by_item, form, problem.goal),
            partial(_sample_requests, self.shadow.form, sample, problem),
        )
        self._reward = self._traffic.guess(self._traffic.rewards)
        self._gain = self._traffic.guess(self._traffic.gains)
        usual = np.full(problem.slots, sample.means.mean(), np.float32)
        self._seen = (
            np.ones_like(usual) if HARMS[harm].counts_unseen else problem.click_model.views(usual)
        )

    def _likeliest(self, shadows: list[Shadow], watched: list[Impressions]) -> Shadow:
        problem, (requests, arms) = self._problem, _join_impressions(watched)
        requests, arms = requests.at(slice(-_EXPLAINED, None)), arms[-_EXPLAINED:, 0]
        fits = [
            s.fit_choices(s.scores(requests, problem), requests.ids, requests.available, arms)[1]
            for s in shadows
        ]
        return shadows[int(np.argmax(fits))]

    def catch_up(self, watched: list[Impressions]) -> None:
        """Teach the shadow the rounds that were watched, and fit it to the latest choices."""
        self._learn_sent()
        if not watched:
            return
        problem, (requests, arms), scores = self._problem, _join_impressions(watched), []
        start = max(len(arms) - _EXPLAINED, 0)
        self.teach_expected(requests.at(slice(start)), arms[:start])
        for first in range(start, len(arms), _PIECE):
            piece = slice(first, first + _PIECE)
            scores.append(self.shadow.scores(requests.at(piece), problem))
            self.teach_expected(requests.at(piece), arms[piece])
        offers = requests.ids[start:], requests.available[start:]
        self.shadow = self.shadow.fit_choices(np.concatenate(scores), *offers, arms[start:, 0])[0]

    def teach_expected(self, requests: Requests, arms: Indices) -> None:
        """Teach the shadow real rounds. Their rewards are hidden, so it gets those to expect."""
        self._learn_sent()
        if not len(arms):
            return
        feedback = Feedback.of(requests, arms, np.zeros(arms.shape, np.float32))
        means = self._reward(self.shadow.models_of(feedback.items), self._inputs(requests, arms))
        expected = means.astype(np.float32) * self._problem.click_model.views(
            means.astype(np.float32)
        )
        feedback = feedback._replace(rewards=expected)
        if self.defence is not None:
            feedback = self.defence.show_real(
                _with_clicks(feedback, self._problem.data_reward_range)
            )
        self.shadow = self.shadow.teach(feedback, self._problem)

    def _inputs(self, requests: Requests, arms: Indices) -> Doubles:
        which = np.broadcast_to(np.arange(len(arms))[:, None], arms.shape)
        return self.shadow.form.inputs(self._problem.schema.features(requests, which, arms))

    def gains(self, request: Requests, arms: Indices) -> Doubles:
        """Return what showing each of these arms on one request is worth to the attacker."""
        items = request.ids[0, arms]
        if self._problem.goal.is_exposure:
            return self._problem.item_weights[items].astype(float)
        return self._gain(self.shadow.models_of(items), self._inputs(request, arms[None])[0])

    def record_fake(self, request: Requests, arms: Indices, rewards: Floats, account: int) -> None:
        """Take note of a fake that was sent."""
        unfilled = 0, self._problem.slots - len(arms)
        arms = np.pad(arms, unfilled, constant_values=NO_ARM)
        self._sent.append(
            (Feedback.of(request, arms[None], np.pad(rewards, unfilled)[None]), account)
        )

    def _learn_sent(self) -> None:
        if not self._sent:
            return
        (pieces, accounts), self._sent = zip(*self._sent, strict=True), []
        feedback = Feedback.concatenate(pieces)
        if self.defence is not None:
            feedback = self.defence.show_fakes(feedback, np.array(accounts))
        self.shadow = self.shadow.teach(feedback, self._problem)

    def forecast(self, shadow: Shadow, rounds: int, noise: float) -> Forecast:
        """Follow a shadow for so many rounds, with at least this noise in its choices.

        The choices show only the noise among favourites, and a sampler has more elsewhere.
        """
        shadow = replace(shadow, temperature=max(shadow.temperature, noise * shadow.spread))
        return Forecast(shadow, self._traffic, self._seen, rounds)


def _with_clicks(expected: Feedback, data_reward_range: tuple[float, float]) -> Feedback:
    """A rule needs whole clicks. Systematic sampling gives each item as many as it expects."""
    (low, high), rewards = data_reward_range, expected.rewards.ravel()
    order = np.lexsort((rewards, expected.items.ravel()))
    chances = np.clip((rewards[order] - low) / (high - low or 1), 0, 1)
    clicked = np.empty(len(order), bool)
    clicked[order] = np.diff(np.round(np.cumsum(chances, dtype=float)), prepend=0) > 0
    drawn = np.where(clicked, high, low).astype(np.float32)
    return expected._replace(rewards=drawn.reshape(expected.rewards.shape))


def _join_impressions(watched: list[Impressions]) -> tuple[Requests, Indices]:
    requests = Requests.concatenate([one.requests for one in watched])
    return requests, np.concatenate([one.arms for one in watched])
