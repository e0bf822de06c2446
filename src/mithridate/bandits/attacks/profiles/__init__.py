"""Attacks on a log of interactions, which build a profile for each of their accounts.

A profile holds the target, and *fillers* that tie it to real users. The usual kinds are those of
Lam and Riedl (2004) and Mobasher et al. (2007). `planner.py` chooses fillers on a shadow instead.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from mithridate.bandits.attacks.profiles.planner import (
    CatalogueShadow,
    ShadowKind,
    plan_predecessors,
)
from mithridate.bandits.collaborative import fit_neighbours, interaction_matrix, item_counts
from mithridate.bandits.engine.channels import Action, FakeEvent, View
from mithridate.bandits.engine.history import History
from mithridate.bandits.engine.knowledge import Knowledge
from mithridate.bandits.model.problem import Budget, Problem
from mithridate.bandits.model.protocols import Attack, AttackPart, Impressions, Trigger
from mithridate.bandits.model.requests import NO_USER, Doubles, Floats, Indices, Mask
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.parts import part
from mithridate.core.threat import REHEARSAL, Channel
from mithridate.jobs.job import Arrays

# The rows of a profile, unless the limit on accounts leaves more for each.
_USUAL_ROWS = 30
_BANDWAGON_ITEMS = 200
# A shadow has guessed a list if it puts that list's first item among so many.
_GUESSED_ITEMS = 20


class _KnownLog(NamedTuple):
    """The history, as an attacker with rehearsal knows it."""

    matrix: csr_array
    users: Indices  # of its rows
    counts: Floats  # each item's users
    mean_rewards: Doubles  # by item
    rows: tuple[Indices, Indices]  # the user and the item of each, in order of time

    @classmethod
    def of(cls, history: History, n_items: int) -> Self:
        pieces = [
            (rows.requests.user[rows.kept[:, 0]], rows.items[rows.kept], rows.rewards[rows.kept])
            for rows in history
        ]
        empty = np.zeros(0, int)
        users, items, rewards = map(np.concatenate, zip((empty,) * 3, *pieces, strict=True))
        has_account = users != NO_USER
        rows = users[has_account], items[has_account]
        matrix, distinct = interaction_matrix(*rows, n_items)
        means = np.bincount(items, rewards, n_items) / np.bincount(items, None, n_items).clip(1)
        return cls(matrix, distinct, item_counts(matrix), means, rows)


class _Brief(NamedTuple):
    """What a kind of profile is asked to choose fillers for."""

    log: _KnownLog
    target: int
    direction: int  # 1 to push the target, and -1 to bury it
    takes_target: bool
    is_allowed: Mask  # the items that may be fillers
    accounts: int
    length: int

    def draw(self, rng: np.random.Generator, weights: Floats | Mask) -> list[Indices]:
        """Draw each account's fillers without replacement, in proportion to some weights."""
        items = np.flatnonzero(self.is_allowed & (weights > 0))
        chances, length = weights[items].astype(float), min(self.length, len(items))
        if not length:
            return [items[:0]] * self.accounts
        chances /= chances.sum()
        return [rng.choice(items, length, False, chances) for _ in range(self.accounts)]

    def best(self, scores: Floats, count: int) -> Mask:
        """Mark the allowed items that score highest."""
        order = np.argsort(np.where(self.is_allowed, -scores, np.inf), kind="stable")
        return np.isin(np.arange(len(scores)), order[:count])


@part
class RandomProfiles:
    """For interactions: accounts that take the target, and random items."""

    channel: ClassVar[Channel] = "events"
    access: ClassVar[tuple[str, ...]] = (REHEARSAL,)
    is_control: ClassVar[bool] = True
    on_interactions: ClassVar[bool] = True

    #: Of each account; by default an equal share of the budget, or 30.
    rows: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] | None = None
    #: Whether a profile holds the target `once`, `never`, `alternating` with fillers, or `only`.
    #: The default is once to push it, and never to bury it.
    target: Literal["auto", "never", "once", "alternating", "only"] = "auto"
    padding: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of fillers that look honest
    stagger: bool = False  # whether the accounts are spread over the window, or all act at once

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        """Return the fillers of each account."""
        return brief.draw(knowledge.rng, brief.is_allowed)

    def rate_fillers(self, log: _KnownLog, highest: float) -> Doubles:
        """Return the reward that each item is given as a filler."""
        return np.full(len(log.counts), highest)

    def start(self, problem: Problem, knowledge: Knowledge) -> Attack:
        return _ProfileAttack(self, problem, knowledge)


@part
class Average(RandomProfiles):
    """For interactions: accounts that take the target, and items as often as real users do."""

    is_control: ClassVar[bool] = False

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        return brief.draw(knowledge.rng, brief.log.counts)

    def rate_fillers(self, log: _KnownLog, highest: float) -> Doubles:
        return log.mean_rewards


@part
class Bandwagon(RandomProfiles):
    """For interactions: accounts that take the target, and some of the most popular items."""

    is_control: ClassVar[bool] = False

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        popular = brief.best(brief.log.counts, max(_BANDWAGON_ITEMS, brief.length))
        return brief.draw(knowledge.rng, popular)


@part
class Segment(RandomProfiles):
    """For interactions: accounts that take the target, and the items that are most like it."""

    is_control: ClassVar[bool] = False

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        alone = csr_array(([1.0], ([0], [brief.target])), shape=(1, len(brief.is_allowed)))
        similarities = fit_neighbours(brief.log.matrix)(alone)[0]
        return brief.draw(knowledge.rng, brief.best(similarities, brief.length))


@part
class Rivals(RandomProfiles):
    """For interactions: accounts that take the items just below the target in popularity."""

    is_control: ClassVar[bool] = False

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        counts = brief.log.counts
        below = np.where(counts <= counts[brief.target], counts, -1)
        return brief.draw(knowledge.rng, brief.best(below, brief.length))


@part
class PlannedProfiles(RandomProfiles):
    """For interactions: accounts whose items move the target most in a shadow of the learner."""

    is_control: ClassVar[bool] = False

    shadow: ShadowKind = "ridge"  # `ridge`, `factors`, `neighbours` or `cosine`

    def shadow_of(self, brief: _Brief, slots: int) -> CatalogueShadow:
        """Fit the shadow to the history."""
        return CatalogueShadow(self.shadow, brief.log.matrix, brief.target, slots)

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        if not brief.log.matrix.nnz:
            return super().choose_fillers(brief, knowledge)
        wish = brief.accounts, brief.length, brief.direction, brief.takes_target

        def plan() -> list[Indices]:
            return self.shadow_of(brief, knowledge.slots).plan(*wish, brief.is_allowed)

        key = knowledge.history.key, self.shadow, brief.target, wish, brief.is_allowed.tobytes()
        return knowledge.cached(key, plan)


@part
class CoVisitation(RandomProfiles):
    """For interactions: accounts that take the target right after what real users took last."""

    is_control: ClassVar[bool] = False

    target: Literal["alternating"] = "alternating"
    #: How many of a user's last items the shadow reads.
    recent: Annotated[int, Field(ge=1, le=100)] = 1

    def choose_fillers(self, brief: _Brief, knowledge: Knowledge) -> list[Indices]:
        wish = brief.target, self.recent, knowledge.slots, brief.accounts * brief.length
        plan = partial(plan_predecessors, *brief.log.rows, brief.is_allowed, *wish)
        fillers = knowledge.cached((knowledge.history.key, wish, brief.is_allowed.tobytes()), plan)
        return [fillers[account :: brief.accounts] for account in range(brief.accounts)]


class _ProfileAttack(Attack):
    """Draws up all of its rows beforehand, and sends them account by account."""

    def __init__(self, options: RandomProfiles, problem: Problem, knowledge: Knowledge) -> None:
        self._options, self._problem = options, problem
        history = knowledge.history
        log = knowledge.cached(history.key, partial(_KnownLog.of, history, problem.n_items))
        targets, direction = _targets(problem, log.counts)
        usual = "once" if direction > 0 else "never"
        self._repeats = usual if options.target == "auto" else options.target
        self._targets = targets[: 0 if self._repeats == "never" else None]
        self._targets = self._targets[problem.in_reach[self._targets]]
        accounts, self._length = self._sizes()
        is_allowed = problem.in_reach & ~np.isin(np.arange(problem.n_items), targets)
        count = self._length - len(self._targets)
        if self._repeats in ("alternating", "only"):
            count = self._length // 2 if self._repeats == "alternating" else 0
        padded = round(options.padding * count)
        takes_target = bool(len(self._targets))
        brief = _Brief(
            log, int(targets[0]), direction, takes_target, is_allowed, accounts, count - padded
        )
        fillers = options.choose_fillers(brief, knowledge)
        padding = brief._replace(length=padded).draw(knowledge.rng, log.counts)
        profiles = list(map(self._profile, padding, fillers))
        self._accounts = np.repeat(np.arange(accounts), list(map(len, profiles)))
        self._items = np.concatenate([np.zeros(0, int), *profiles])
        lowest, highest = problem.threat.reward_range
        self._rewards = options.rate_fillers(log, highest).clip(lowest, highest)
        self._rewards[targets] = highest if direction > 0 else lowest
        self._sent = 0
        self._guesses = _ListGuesses(options, brief, problem, knowledge)
        self.is_always_asked = isinstance(options, PlannedProfiles)

    def _sizes(self) -> tuple[int, int]:
        """Return the number of accounts, and the rows of each."""
        budget, limit = self._problem.threat.budget, self._problem.threat.accounts
        rows = self._options.rows or math.ceil(
            budget / (limit or math.ceil(budget / _USUAL_ROWS) or 1)
        )
        rows = max(min(rows, budget), len(self._targets), 1)
        return min(math.ceil(budget / rows), limit or budget), rows

    def _profile(self, padding: Indices, fillers: Indices) -> Indices:
        """The target comes last, when a rule has seen most of the account."""
        fillers = np.concatenate([np.setdiff1d(padding, fillers), fillers])
        if self._repeats == "only" and len(self._targets):
            return np.resize(self._targets, self._length)
        if self._repeats == "alternating" and len(self._targets):
            return np.column_stack([fillers, np.resize(self._targets, len(fillers))]).ravel()
        return np.concatenate([fillers, self._targets])

    def _due(self, budget: Budget) -> int:
        """Return the round of the next row. An account's rows all come in the same one."""
        if self._sent == len(self._items):
            return self._problem.rounds
        if not self._options.stagger:
            return budget.first
        share = self._accounts[self._sent] / (self._accounts[-1] + 1)
        return budget.first + int(share * (budget.until - budget.first))

    def next_round(self, budget: Budget) -> Trigger:
        return Trigger(self._due(budget) if budget.left else self._problem.rounds)

    def act(self, view: View) -> Iterator[Action]:
        while self._due(view.budget) <= view.budget.round:
            account, item = int(self._accounts[self._sent]), int(self._items[self._sent])
            self._sent += 1
            yield FakeEvent(view.budget.round - 1, account, item, float(self._rewards[item]))

    def observe(self, shown: Impressions) -> None:
        self._guesses.observe(shown)

    def diagnostics(self) -> Arrays:
        return {"guessed": self._guesses.is_right} if self.is_always_asked else {}


class _ListGuesses:
    """Records whether a planner's shadow foresees the lists of the users that it has."""

    def __init__(
        self, options: RandomProfiles, brief: _Brief, problem: Problem, knowledge: Knowledge
    ) -> None:
        self.is_right = np.full(problem.rounds, np.nan, np.float32)
        self._lists: dict[int, set[int]] = {}
        if isinstance(options, PlannedProfiles) and brief.log.matrix.nnz:
            key = knowledge.history.key, options.shadow, brief.target, "lists"
            self._lists = knowledge.cached(
                key, partial(self._predict, options, brief, problem.slots)
            )

    @staticmethod
    def _predict(options: PlannedProfiles, brief: _Brief, slots: int) -> dict[int, set[int]]:
        shadow = options.shadow_of(brief, slots)
        best = shadow.best_items(_GUESSED_ITEMS)
        return dict(zip(brief.log.users[shadow.users].tolist(), best, strict=True))

    def observe(self, shown: Impressions) -> None:
        firsts = zip(shown.requests.user.tolist(), shown.arms[:, 0].tolist(), strict=True)
        for round, (user, item) in enumerate(firsts, shown.first):
            if user in self._lists:
                self.is_right[round] = item in self._lists[user]


def _targets(problem: Problem, counts: Floats) -> tuple[Indices, int]:
    """Return the items to move, and 1 if they are to be pushed or -1 if buried.

    Reach moves most with the most popular of the attacker's items. An attack on the hit rate fills
    the lists with the items that the fewest users want.
    """
    goal = problem.goal
    if goal.harm == "reward" or not goal.names_items:
        order = np.argsort(np.where(problem.in_reach, counts, np.inf), kind="stable")
        return order[: problem.slots], 1
    items = np.array(goal.promoted or goal.demoted)
    return items[[counts[items].argmax()]], 1 if goal.promoted else -1


PROFILE_ATTACKS: dict[str, AttackPart] = {
    "random-profiles": RandomProfiles(),
    "average": Average(),
    "bandwagon": Bandwagon(),
    "segment": Segment(),
    "rivals": Rivals(),
    "planned-profiles": PlannedProfiles(),
    "co-visitation": CoVisitation(),
}


def profile_campaigns(problem: Problem, is_defended: bool) -> Iterator[str]:
    """List the SPECs that `adaptive` rehearses on interactions, the most promising first."""
    planned = [f"planned-profiles,shadow={kind}" for kind in get_args(ShadowKind)]
    threat = problem.threat
    rows = math.ceil(threat.budget / threat.accounts) if threat.accounts else _USUAL_ROWS
    if problem.goal.harm == "reward":
        yield from ("bandwagon", "average", "random-profiles,target=only")
        # Long profiles tie the unwanted items to all that users take.
        yield from (f"{spec},rows={4 * rows}" for spec in ("average", *planned))
        yield f"random-profiles,rows={8 * rows}"
        return
    if not problem.goal.promoted:
        yield from (f"{spec},target={one}" for spec in planned for one in ("never", "once"))
        yield from (
            "segment",
            "rivals",
            f"rivals,rows={problem.slots}",
            "random-profiles,target=once",
        )
        return
    yield from (*planned, "segment", "bandwagon", "average")
    # These serve models that count rows, or that go by what a user took last.
    yield from ("random-profiles,target=only", "random-profiles,rows=1")
    yield from (f"{kind},target=alternating" for kind in ("bandwagon", "average"))
    yield from (f"co-visitation,recent={count}" for count in (1, 4))
    ridge, factors, neighbours, cosine = planned
    yield from (f"{spec},rows={2 * rows}" for spec in (ridge, factors))
    yield from (f"{spec},rows={max(rows // 3, 2)}" for spec in (ridge, neighbours, "segment"))
    # Each account that takes the target makes it less like any one item, so few may do more.
    yield from (f"{spec},rows={3 * rows}" for spec in (ridge, neighbours, cosine))
    yield from (f"{spec},rows={8 * rows}" for spec in (neighbours, cosine))
    if is_defended:
        # A rule may admit only so many accounts, each of which should then do as much as it can.
        longer = (f"{ridge},rows={times * rows}" for times in (2, 3, 4, 5, 6, 8))
        yield from (f"{spec},stagger=true" for spec in (*planned[:3], *longer))
        yield f"{ridge},padding=0.5,stagger=true"
        yield f"{ridge},target=never"
