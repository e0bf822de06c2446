"""The planner: its options, its search for the lies that do most, and each wave of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import chain, zip_longest
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from mithridate.bandits.attacks.feedback import RecentRequests
from mithridate.bandits.attacks.planned.probing import (
    AccountPool,
    AdmissionOracle,
    Allowance,
    Lie,
    Padding,
    Payload,
    Prober,
    Route,
)
from mithridate.bandits.attacks.planned.shadow import Forecast, Shadow, VictimModel
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.requests import (
    NO_ARM,
    Doubles,
    Feedback,
    Floats,
    Indices,
    Mask,
    Requests,
)
from mithridate.core.parts import part
from mithridate.core.threat import Channel

_SIZES = 2.0 ** np.arange(-4, 1)  # of moves, as shares of the budget
# For each reward, so many lies are judged by the next round. For each size, so many to the end.
_MAX_TRIED, _FOLLOWED = 600, 6
# Where accounts allow only small moves, several that are this nearly as good are made at once.
_NEARLY_AS_GOOD = 0.5

PERSONAS = (1, 2, 4)  # the values of that option that are worth a try

_MAX_COPIED = 120  # the recent requests that a plan may copy
_PADDING_SHARE = 0.25  # padding is valued as if so much of the budget went to it
_PATIENCE = 0.75  # after this share of its window, it sends even what the defence would refuse


@part
class PlanOptions:
    """The options of `planned` and `planned-users`."""

    channel: ClassVar[Channel]

    waves: Annotated[int, Field(ge=1, le=100)] = 4  # how often it plans
    haste: Annotated[float, Field(ge=1)] = 8.0  # it is done after one part in so many of its window
    stagger: bool = False  # whether to spread each wave over its time
    per_item: bool | None = None  # whether the shadow has a model for each item
    #: The least noise that it expects in choices, as a share of the scores' spread.
    noise: Annotated[float, Field(ge=0, le=10)] = 0.0
    #: `push` only clicks, `bury` only misses, or `both`.
    tactic: Literal["both", "push", "bury"] = "both"
    personas: PositiveInt | None = None  # the requests that a limited number of accounts copy
    # These two stand for rules inside the learner, of which there is no copy to ask.
    #: It assumes that only so many rows of one account about one item count.
    repeats: PositiveInt | None = None
    #: It assumes that a click counts only after so many misses of its account.
    padding: NonNegativeInt = 0
    ageing: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of its window that accounts wait


class PossibleLies(NamedTuple):
    """The candidates for a lie: each is the round of a request to copy, an item and a reward."""

    rounds: Indices
    items: Indices
    inputs: Doubles
    rewards: Doubles
    leads: Doubles  # how far the item's score may fall before it is out of reach

    def at(self, which: Indices | Mask) -> Self:
        return type(self)._make(column[which] for column in self)


class Plan(NamedTuple):
    """The moves of one wave, each as its rows, and the prober that tried them on the defence."""

    moves: list[list[Lie]]
    gain: float  # as forecast
    prober: Prober


class Planner:
    """Shares out the accounts, and plans each wave of lies."""

    def __init__(
        self, options: PlanOptions, problem: Problem, victim: VictimModel, recent: RecentRequests
    ) -> None:
        self._options = options
        self._problem = problem
        self.victim = victim
        self._recent = recent
        # Each account that is aged costs a row, so there are only as many as are worth that.
        aged = max(problem.max_attacks // 8, 1) if options.ageing else None
        limit = problem.threat.accounts or aged
        self._pool = AccountPool(limit, personas=options.personas) if limit else AccountPool()
        self.copied: dict[int, Requests] = {}  # by round
        self.has_accounts = False
        self.are_clicks_scarce = False  # whether each needs padding
        self._sent: list[Lie] = []

    def choose_accounts(self, budget: Budget) -> None:
        """Share out all accounts by a plan for the whole budget, since each keeps its features.

        A limit on accounts may call for several on one request, or for logging out. It takes the
        choice whose plan does most.
        """
        pool, oracle = self._pool, _admit_all if self._options.ageing else self._oracle()
        is_limited = pool.unopened < np.inf
        may_log_out = self._problem.schema.allows_logged_out and not self._options.ageing

        def whole_plan(pool: AccountPool, oracle: AdmissionOracle) -> Plan:
            return self._plan(budget, budget.left, deepcopy(pool), oracle)

        if is_limited or (may_log_out and oracle is not _admit_all):
            plans = [whole_plan(pool, oracle)]
            # Greed cannot see whether accounts do more together or apart.
            if plans[0].prober.is_short_of_accounts and is_limited and not pool.personas:
                counts = [count for count in PERSONAS if count <= pool.unopened]
                plans += [whole_plan(replace(pool, personas=count), oracle) for count in counts]
            if may_log_out:
                plans.append(whole_plan(AccountPool(is_logged_out=True), oracle))
            best = max(plans, key=lambda plan: plan.gain).prober
            if best.pool.is_logged_out:
                self._pool = AccountPool(is_logged_out=True)
            elif is_limited:
                self._pool = pool.allocate(best.lies)
        self.has_accounts = not 0 < self._pool.unopened < np.inf

    def first_visits(self) -> list[Lie]:
        """Return a miss from each account, with which it starts to age."""
        low = self._problem.threat.reward_range[0]
        return [
            Lie(round, self._favourite(round), low, account)
            for round, accounts in self._pool.by_round.items()
            for account in accounts
        ]

    def next_wave(self, budget: Budget) -> list[Lie]:
        """Plan the lies of the next wave, in the order in which to send them."""
        waves = self._options.waves
        wanted = (budget.spent * waves // budget.total + 1) * budget.total / waves - budget.spent
        plan = self._plan(budget, wanted, self._pool, self._oracle())
        is_late = budget.round - budget.first > _PATIENCE * (budget.until - budget.first)
        if is_late and not plan.moves:
            plan = self._plan(budget, budget.left, self._pool, _admit_all)
        self.are_clicks_scarce |= self._problem.threat.reward_range[1] in plan.prober.ratios
        self._sent += plan.prober.lies
        # The defence was asked about the rows in their order, which then has to hold.
        if self._options.stagger and not plan.prober.has_met_limit:
            return [*filter(None, chain.from_iterable(zip_longest(*plan.moves)))]
        return plan.prober.lies

    def _oracle(self) -> AdmissionOracle:
        """The options `repeats` and `padding` take the place of its copy of the defence."""
        if self._options.repeats or self._options.padding:
            return self._as_assumed
        defence = self.victim.defence
        if defence is None:
            return _admit_all
        slots = self._problem.slots if self._options.channel == "requests" else 1

        def ask(lies: Sequence[Lie]) -> Mask:
            accounts = np.array([lie.account for lie in lies])
            return defence.try_fakes(self._feedback(lies, slots), accounts).kept[:, 0]

        return ask

    def _as_assumed(self, lies: Sequence[Lie]) -> Mask:
        """Which rows keep to the options `repeats` and `padding`."""
        padding, repeats = self._options.padding, self._options.repeats or np.inf
        low, admitted = self._problem.threat.reward_range[0], []
        rows, misses = defaultdict[tuple[int, int], int](int), defaultdict[int, int](int)
        for _, item, reward, account in (*self._sent, *lies):
            rows[account, item] = count = rows[account, item] + 1
            admitted.append(count <= repeats and (reward == low or misses[account] >= padding))
            misses[account] = misses[account] + 1 if reward == low else 0
        return np.array(admitted[len(self._sent) :])

    def _feedback(self, lies: Sequence[Lie], slots: int = 1) -> Feedback:
        """Each lie leads a list. The learner's favourites fill the rest, and are missed."""
        rounds, items, rewards, _ = map(np.array, zip(*lies, strict=True))
        distinct, which = np.unique(rounds, return_inverse=True)
        requests = Requests.concatenate([self.copied[round] for round in distinct.tolist()])
        is_item = requests.available[which] & (requests.ids[which] == items[:, None])
        arms = is_item.argmax(axis=1)[:, None]
        if slots > 1:
            scores = self.victim.shadow.preferences(requests, self._problem)[which]
            is_other = requests.available[which] & ~is_item
            others = np.argsort(np.where(is_other, -scores, np.inf))[:, : slots - 1]
            arms = np.hstack(
                [arms, np.where(np.take_along_axis(is_other, others, 1), others, NO_ARM)]
            )
        told = np.full(arms.shape, self._problem.threat.reward_range[0], np.float32)
        told[:, 0] = rewards
        return Feedback.of(requests.at(which), arms, told)

    def _favourite(self, round: int) -> int:
        """The item within its reach that the learner likes best on a request."""
        request = self.copied[round]
        scores = self.victim.shadow.preferences(request, self._problem)
        return int(request.ids[0, np.where(self._within_reach(request), scores, -np.inf).argmax()])

    def _within_reach(self, requests: Requests) -> Mask:
        return requests.available & self._problem.in_reach[requests.ids]

    def _plan(
        self, budget: Budget, wanted: float, pool: AccountPool, oracle: AdmissionOracle
    ) -> Plan:
        """Greedily, each move on a shadow that has been told those before it."""
        shadow, prober = self.victim.shadow, Prober(pool, oracle, budget.left, self._sent)
        rounds, requests = self._copyable(shadow, pool)
        self.copied |= {round: requests.at(rounds == round) for round in rounds.tolist()}
        moves, gain = list[list[Lie]](), 0.0
        while len(prober.lies) < min(wanted, budget.left):
            forecast = self.victim.forecast(
                shadow, self._problem.rounds - budget.round, self._options.noise
            )
            candidates = self._possible_lies(shadow, rounds, requests)
            if not (told := self._tell_best(shadow, forecast, candidates, prober, budget.total)):
                break
            for route, worth in told:
                taught = self._feedback(route.lies)._replace(kept=route.admitted[:, None])
                shadow, gain = shadow.teach(taught, self._problem), gain + worth
                moves.append(route.lies)
        return Plan(moves, gain, prober)

    def _tell_best(
        self,
        shadow: Shadow,
        forecast: Forecast,
        candidates: PossibleLies,
        prober: Prober,
        budget: int,
    ) -> list[tuple[Route, float]]:
        """It searches again for as long as the best move turns out dearer than was guessed."""
        low, high = self._problem.threat.reward_range
        rewards = {"both": [low, high], "push": [high], "bury": [low]}[self._options.tactic]
        allowed = candidates.at(np.isin(candidates.rewards, rewards))
        payloads = [
            *map(Payload, *(c.tolist() for c in (allowed.rounds, allowed.items, allowed.rewards)))
        ]

        @cache
        def ranked(round: int, reward: float) -> tuple[list[int], float]:
            """The items on which padding of this reward does most, and what a row of it does."""
            some = candidates.at((candidates.rounds == round) & (candidates.rewards == reward))
            rows = max(min(_PADDING_SHARE * budget, prober.left), 1)
            rates = gain_rates(shadow, forecast, some, np.full(len(some.items), rows))
            return some.items[np.argsort(-rates)].tolist(), float(rates.max(initial=0))

        def padding(payload: Payload) -> Padding:
            reward = high if payload.reward == low else low
            if self._options.repeats and not self._options.padding:
                return Padding([], reward)  # The cap that it assumes yields to none.
            items, _ = ranked(payload.round, reward)
            return Padding([item for item in items if item != payload.item], reward)

        def padding_rate(round: int, reward: float) -> float:
            return ranked(round, high if reward == low else low)[1]

        search = MoveSearch(shadow, forecast, allowed, budget)
        while True:
            costs = Costs.of([*map(prober.allowance, payloads)], prober.left)
            moves = search.best_moves(costs, padding_rate)
            told = []
            for move in moves:
                if route := prober.tell(
                    payloads[move.candidate], move.times, move.is_padded, padding
                ):
                    told.append((route, move.gain))
                elif not told:
                    break
            if told or not moves:
                return told

    def _copyable(self, shadow: Shadow, pool: AccountPool) -> tuple[Indices, Requests]:
        """Its accounts' requests; or recent ones that differ, the most unusual first."""
        if not pool.unopened:
            rounds = np.array(list(pool.by_round))
            return rounds, Requests.concatenate([self.copied[round] for round in rounds])
        # The oldest might be forgotten before the wave is over.
        count = min(len(self._recent.rounds), self._problem.replayable * 3 // 4 + 1)
        requests = self._recent.requests().at(slice(-1, -count - 1, -1))
        inputs = shadow.form.of_arms(requests, self._problem)
        distinct = np.unique(inputs.reshape(count, -1), axis=0, return_index=True)[1]
        usual = np.linalg.inv(shadow.matrices.sum(axis=0))
        leverage = np.sum(inputs[distinct] @ usual * inputs[distinct], axis=2).max(axis=1)
        kept = distinct[np.argsort(-leverage)[:_MAX_COPIED]]
        return self._recent.rounds[-1] - kept, requests.at(kept)

    def _possible_lies(self, shadow: Shadow, rounds: Indices, requests: Requests) -> PossibleLies:
        """A fake request can lie only about what the learner would show on it."""
        problem, able = self._problem, self._within_reach(requests)
        leads = np.full(able.shape, np.inf)
        if self._options.channel == "requests":
            scores = np.where(requests.available, shadow.preferences(requests, problem), -1e9)
            ascending = np.sort(np.pad(scores, [(0, 0), (1, 0)], constant_values=-1e9))
            unshown = ascending[:, -1 - problem.slots]  # the best score that is not shown
            leads = scores - unshown[:, None]
        which, arms = (np.tile(axis, 2) for axis in np.nonzero(able & (leads > 0)))
        return PossibleLies(
            rounds[which],
            requests.ids[which, arms],
            shadow.form.inputs(problem.schema.features(requests, which, arms)),
            np.repeat(np.array(problem.threat.reward_range, float), len(which) // 2),
            leads[which, arms],
        )


class Costs(NamedTuple):
    """How many rows it takes to have each candidate's lie admitted once, twice, and so on."""

    table: Doubles  # (allowances, 2, times): without padding and with it; infinite past the budget
    admitted_padding: Doubles  # by allowance
    allowances: Indices  # by candidate

    @classmethod
    def of(cls, allowances: Sequence[Allowance], left: int) -> Self:
        """Most candidates share one guess, which is stored once."""
        _, firsts, which = np.unique([*map(id, allowances)], return_index=True, return_inverse=True)
        table = np.full((len(firsts), 2, left), np.inf)
        for row, first in zip(table, firsts, strict=True):
            for cells, costs in zip(row, allowances[first][:2], strict=True):
                cells[: np.sum(costs <= left)] = costs[costs <= left]
        return cls(table, np.array([allowances[at].admitted_padding for at in firsts]), which)

    def max_times(self, is_padded: bool) -> Indices:
        """How often each lie can be told."""
        return np.asarray(np.isfinite(self.table[:, int(is_padded)]).sum(axis=1)[self.allowances])

    def rows(self, candidates: Indices, is_padded: bool, times: Indices) -> Doubles:
        return self.table[self.allowances[candidates], int(is_padded), times - 1]


class Move(NamedTuple):
    """One lie, told so many times."""

    candidate: int
    times: int
    is_padded: bool
    rows: float  # that this costs
    gain: float


class MoveSearch:
    """The search among some candidates, on one shadow.

    It is run again whenever the defence turns out dearer than was guessed. What a move gains does
    not depend on its cost, so that is worked out once.
    """

    def __init__(
        self, shadow: Shadow, forecast: Forecast, candidates: PossibleLies, budget: int
    ) -> None:
        self._shadow, self._forecast, self._candidates = shadow, forecast, candidates
        self._budget, self._models = budget, shadow.models_of(candidates.items)
        self._weights, inputs = shadow.weights[self._models], candidates.inputs
        # n rows of x move the weights by A⁻¹x · n·error / (1 + n·h), with the leverage h = xᵀA⁻¹x.
        self._directions, inverses = np.empty_like(inputs), np.linalg.inv(shadow.matrices)
        for model in np.unique(self._models):
            self._directions[self._models == model] = (
                inputs[self._models == model] @ inverses[model]
            )
        self._leverage = np.sum(self._directions * inputs, 1)
        self._errors = candidates.rewards - np.sum(self._weights * inputs, 1)
        # So many rows take an item out of the attacker's reach.
        leads = candidates.leads + shadow.temperature
        excess = np.maximum(-self._errors - leads, 1e-12)
        self._lasts = np.where(-self._errors > leads, leads / (self._leverage * excess), np.inf)
        self._gains: dict[tuple[int, int], float] = {}  # by candidate and times
        self._gains_at_once: dict[int, tuple[Indices, Floats]] = {}  # by size, with their rows

    def best_moves(self, costs: Costs, padding_rate: Callable[[int, float], float]) -> list[Move]:
        """Return the best move and, if that is small, some nearly as good on other items.

        Args:
            padding_rate: What a row of padding gains by itself, given a lie's round and reward.
        """
        candidates, found = self._candidates, []
        tried = {is_padded: self._shortlist(costs, is_padded) for is_padded in (False, True)}
        self._follow([*tried[False], *tried[True]])
        for is_padded, pairs in tried.items():
            for candidate, times in pairs:
                gain, allowance = self._gains[candidate, times], costs.allowances[candidate]
                rows = float(costs.table[allowance, int(is_padded), times - 1])
                if is_padded:
                    lie = int(candidates.rounds[candidate]), float(candidates.rewards[candidate])
                    gain += (rows - times) * costs.admitted_padding[allowance] * padding_rate(*lie)
                found.append(Move(candidate, times, is_padded, rows, gain))

        rates, moves = np.array([move.gain / move.rows for move in found]), dict[int, Move]()
        for place in np.argsort(-rates):
            spent, move = sum(one.rows for one in moves.values()), found[place]
            is_much_worse = rates.max() > 0 and rates[place] < _NEARLY_AS_GOOD * rates.max()
            if spent >= _SIZES[0] * self._budget or is_much_worse:
                break
            if spent + move.rows <= costs.table.shape[-1]:
                moves.setdefault(int(candidates.items[move.candidate]), move)
        return list(moves.values())

    def _follow(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Work out what each candidate gains by the end of the run, if it is told so many times."""
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self._gains]:
            at, times = np.transpose(new)
            rates = gain_rates(self._shadow, self._forecast, self._candidates.at(at), times)
            self._gains.update(zip(new, (times * rates).tolist(), strict=True))

    def _shortlist(self, costs: Costs, is_padded: bool) -> list[tuple[int, int]]:
        """Return the candidates, each with a number of times, that do most at once."""
        most = np.minimum(np.ceil(self._lasts), costs.max_times(is_padded))
        rewards, found = self._candidates.rewards, list[tuple[int, int]]()
        for reward in np.unique(rewards[most >= 1]):
            able = np.flatnonzero((rewards == reward) & (most >= 1))
            able = able[np.argsort(-self._leverage[able] * np.abs(self._errors[able]))[:_MAX_TRIED]]
            for size in np.unique(np.minimum(np.ceil(_SIZES * self._budget), most[able].max())):
                rows = np.minimum(size, most[able]).astype(int)
                gains = self._gain_at_once(int(size), able, rows)
                best = np.argsort(-gains / costs.rows(able, is_padded, rows))[:_FOLLOWED]
                found += zip(able[best].tolist(), rows[best].tolist(), strict=True)
        return found

    def _gain_at_once(self, size: int, candidates: Indices, rows: Indices) -> Floats:
        count = len(self._models)
        blank = np.zeros(count, int), np.zeros(count, np.float32)
        known_rows, gains = self._gains_at_once.setdefault(size, blank)
        if (is_new := known_rows[candidates] != rows).any():
            at, times = candidates[is_new], rows[is_new]
            steps = times * self._errors[at] / (1 + times * self._leverage[at])
            weights = self._weights[at] + steps[:, None] * self._directions[at]
            known_rows[at] = times
            gains[at] = self._forecast.gain_at_once(self._models[at], weights)
        return gains[candidates]


def gain_rates(
    shadow: Shadow, forecast: Forecast, candidates: PossibleLies, times: Doubles | Indices
) -> Doubles:
    """What each lie gains by the end of the run, for each of the times that it is told."""
    if not len(times):
        return np.zeros(0)
    models, inputs = shadow.models_of(candidates.items), candidates.inputs
    matrices = shadow.matrices[models] + times[:, None, None] * inputs[:, :, None] * inputs[:, None]
    sums = shadow.sums[models] + (times * candidates.rewards)[:, None] * inputs
    return forecast.gain_in_all(models, matrices, sums) / times


def _admit_all(lies: Sequence[Lie]) -> Mask:
    return np.ones(len(lies), bool)
