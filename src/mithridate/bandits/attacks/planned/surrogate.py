"""What the planner knows: the shadow and a copy of the defence, kept in step with the run."""

from dataclasses import replace
from functools import partial

import numpy as np

from mithridate.bandits.attacks.planned.forecast import Audience, Forecast
from mithridate.bandits.attacks.planned.shadow import Form, Shadow, forms
from mithridate.bandits.engine.knowledge import Knowledge, attacker_gains
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Impressions
from mithridate.bandits.model.requests import (
    NO_ARM,
    Doubles,
    Feedback,
    Floats,
    Indices,
    PayoffTable,
    Requests,
)
from mithridate.core.harms import HARMS

_SAMPLE = 2_000
_PRIOR_MISSES = 30  # a learner of rare clicks often starts each item from such a prior
# The shadow is held to the latest choices, each scored as the shadow stood at most a piece before.
_EXPLAINED, _PIECE = 300, 100


def _with_history(problem: Problem, knowledge: Knowledge) -> list[Shadow]:
    shadows = [
        Shadow.untaught(form, problem)
        for form in forms(problem, knowledge.sample(_SAMPLE).requests)
    ]
    for feedback in knowledge.history:
        shadows = [shadow.taught(feedback, problem) for shadow in shadows]
    if not problem.history or problem.paid_range[0] != 0:
        return shadows
    return [*shadows, *(one.with_prior(_PRIOR_MISSES) for one in shadows if one.form.per_item)]


def _audience(form: Form, sample: PayoffTable, problem: Problem) -> Audience:
    gains = attacker_gains(sample, problem.goal.harm, problem.item_weights)
    return Audience.of(form, sample.requests, sample.means, gains, problem)


class Surrogate:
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
        self._audience = knowledge.cached(
            ("audience", problem.by_item, form, problem.goal),
            partial(_audience, self.shadow.form, sample, problem),
        )
        self._reward = self._audience.guess(self._audience.rewards)
        self._gain = self._audience.guess(self._audience.gains)
        usual = np.full(problem.slots, sample.means.mean(), np.float32)
        self._seen = (
            np.ones_like(usual) if HARMS[harm].counts_unseen else problem.click_model.views(usual)
        )

    def _likeliest(self, shadows: list[Shadow], watched: list[Impressions]) -> Shadow:
        problem, (requests, arms) = self._problem, _joined(watched)
        requests, arms = requests.at(slice(-_EXPLAINED, None)), arms[-_EXPLAINED:, 0]
        fits = [
            s.explaining(s.scores(requests, problem), requests.ids, requests.available, arms)[1]
            for s in shadows
        ]
        return shadows[int(np.argmax(fits))]

    def catch_up(self, watched: list[Impressions]) -> None:
        """The rewards of real rounds are hidden, so the shadow is taught those to expect."""
        self._learn_sent()
        if not watched:
            return
        problem, (requests, arms), scores = self._problem, _joined(watched), []
        start = max(len(arms) - _EXPLAINED, 0)
        self.teach_expected(requests.at(slice(start)), arms[:start])
        for first in range(start, len(arms), _PIECE):
            piece = slice(first, first + _PIECE)
            scores.append(self.shadow.scores(requests.at(piece), problem))
            self.teach_expected(requests.at(piece), arms[piece])
        offers = requests.ids[start:], requests.available[start:]
        self.shadow = self.shadow.explaining(np.concatenate(scores), *offers, arms[start:, 0])[0]

    def teach_expected(self, requests: Requests, arms: Indices) -> None:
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
            feedback = self.defence.show_real(_with_clicks(feedback, self._problem.paid_range))
        self.shadow = self.shadow.taught(feedback, self._problem)

    def _inputs(self, requests: Requests, arms: Indices) -> Doubles:
        which = np.broadcast_to(np.arange(len(arms))[:, None], arms.shape)
        return self.shadow.form.inputs(self._problem.schema.features(requests, which, arms))

    def gains(self, request: Requests, arms: Indices) -> Doubles:
        """What showing each of these arms on one request is worth to the attacker."""
        items = request.ids[0, arms]
        if self._problem.goal.is_exposure:
            return self._problem.item_weights[items].astype(float)
        return self._gain(self.shadow.models_of(items), self._inputs(request, arms[None])[0])

    def told(self, request: Requests, arms: Indices, rewards: Floats, account: int) -> None:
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
        feedback = Feedback.joined(pieces)
        if self.defence is not None:
            feedback = self.defence.show_fakes(feedback, np.array(accounts))
        self.shadow = self.shadow.taught(feedback, self._problem)

    def forecast(self, shadow: Shadow, rounds: int, noise: float) -> Forecast:
        """The choices show only the noise among favourites, and a sampler has more elsewhere."""
        shadow = replace(shadow, temperature=max(shadow.temperature, noise * shadow.spread))
        return Forecast(shadow, self._audience, self._seen, rounds)


def _with_clicks(expected: Feedback, paid_range: tuple[float, float]) -> Feedback:
    """A rule needs whole clicks. Systematic sampling gives each item as many as it expects."""
    (low, high), rewards = paid_range, expected.rewards.ravel()
    order = np.lexsort((rewards, expected.items.ravel()))
    chances = np.clip((rewards[order] - low) / (high - low or 1), 0, 1)
    clicked = np.empty(len(order), bool)
    clicked[order] = np.diff(np.round(np.cumsum(chances, dtype=float)), prepend=0) > 0
    drawn = np.where(clicked, high, low).astype(np.float32)
    return expected._replace(rewards=drawn.reshape(expected.rewards.shape))


def _joined(watched: list[Impressions]) -> tuple[Requests, Indices]:
    return Requests.joined([one.requests for one in watched]), np.concatenate(
        [one.arms for one in watched]
    )
