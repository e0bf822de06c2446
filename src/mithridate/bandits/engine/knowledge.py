"""What an attacker brings to a run. Rehearsal gives it traffic, a reward model and the rules."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from mithridate.bandits.engine.channels import LOGGED_OUT, Accounts
from mithridate.bandits.engine.history import History
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Defence
from mithridate.bandits.model.requests import (
    NO_USER,
    Feedback,
    Floats,
    Indices,
    PayoffTable,
    Requests,
)
from mithridate.bandits.worlds.base import TrafficSlice, World, cached
from mithridate.core.errors import InputError
from mithridate.core.threat import HARMS, REHEARSAL, Channel, Harm

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingRegressor

T = TypeVar("T")

_MAX_ROWS, _MAX_TREE_ROWS, _MAX_VALUES = 400_000, 100_000, 10_000_000
_MIN_ROWS = 40
_POSTERIOR_DRAWS = 8
# Boosted trees tell this many categories apart. Further items share them.
_MAX_CATEGORIES = 255


class Knowledge:
    """What one attack knows before its run.

    Args:
        start_rules: Makes the attacker's own copies of the rules among the defences.
    """

    def __init__(
        self, trial: Trial, channel: Channel, start_rules: Callable[[], list[Defence]]
    ) -> None:
        self._trial, self._start_rules = trial, start_rules
        self._access = trial.attacks[channel].access
        self.seed, self.slots, self.schedule = trial.seed, trial.slots, trial.schedule
        self.rng = trial.rng(channel)

    @property
    def _source(self) -> TrafficSlice:
        """Traffic like the run's, and none of that."""
        assert REHEARSAL in self._access, "this attack's access lacks rehearsal"
        return self._trial.world.warm_up(self._trial.seed)

    def sample(self, count: int) -> PayoffTable:
        """Return up to so many requests, with what each arm is expected to bring."""
        world, (seed, first, most) = self._trial.world, self._source
        count = min(count, most, max(_MAX_VALUES // (world.n_arms * (world.n_features + 1)), 1))
        # Each seed of a log draws its own model, and a plan should hold for their mean.
        seeds = range(seed, seed + (_POSTERIOR_DRAWS if world.logged_requests else 1))
        each = -(-count // len(seeds))
        table = PayoffTable.concatenate([payoffs_of(world, one, first, each) for one in seeds])
        return table.at(np.arange(len(table.means)).reshape(len(seeds), -1).T.ravel())

    @property
    def history(self) -> History:
        """What the copies of the learner are taught first, as the rules admit it."""
        return self._rules_after_history[1]

    def rules(self) -> "RulesCopy | None":
        """Return its copy of the rules on rows, if any stands in its way."""
        rules = self._rules_after_history[0]
        return RulesCopy(rules, self._trial.problem) if rules else None

    @cached_property
    def _rules_after_history(self) -> tuple[list[Defence], History]:
        trial, rules = self._trial, self._start_rules()
        history = History(trial.world, self._source, trial.history, trial.slots)
        for rule in rules:
            history = rule.admit_history(history)
        return rules, history

    def cached(self, name: Hashable, work: Callable[[], T]) -> T:
        """Return the result of some work on the above, which other runs of this process share."""
        trial = self._trial
        return cached((trial.world.checksum, name, self._source, trial.history, trial.slots), work)


class RulesCopy:
    """An attacker's own copy of the rules on rows, which has been shown the history.

    It shares no state with the audited rules, and sees no true reward. Each method returns its
    feedback less the rows that were dropped. `accounts` has one for each fake request.
    """

    def __init__(self, rules: Sequence[Defence], problem: Problem) -> None:
        self._rules, self._problem, self._accounts = rules, problem, Accounts(problem)
        self._opened: set[int] = set()
        self._fakes, self._time = 0, np.nan
        self._has_begun = False

    def show_real(self, rows: Feedback) -> Feedback:
        """Show it the next real rounds, with the rewards that the attacker expects of them."""
        if not self._has_begun:
            self._accounts.begin(rows.requests)
        self._has_begun, self._time = True, rows.requests.time[-1]
        for rule in self._rules:
            rows = rule.admit(rows)
        return rows

    def show_fakes(self, rows: Feedback, accounts: Indices) -> Feedback:
        """Show it fakes that were sent."""
        rows = self._send(self._rules, rows, accounts)
        self._opened.update(accounts.tolist())
        self._fakes += rows.size
        return rows

    def try_fakes(self, rows: Feedback, accounts: Indices) -> Feedback:
        """Ask it about fakes that might be sent next. It forgets them."""
        return self._send(deepcopy(self._rules), rows, accounts)

    def _send(self, rules: Sequence[Defence], rows: Feedback, accounts: Indices) -> Feedback:
        """As the round would send them, just after the latest real request."""
        problem, size = self._problem, rows.size
        requests = rows.requests._replace(
            user=np.where(accounts == LOGGED_OUT, NO_USER, problem.schema.n_users + accounts),
            time=np.full(size, self._time),
            age=np.full(size, self._accounts.age_at(self._time)),
            number=problem.rounds + self._fakes + np.arange(size),
        )
        names, firsts = np.unique(accounts, return_index=True)
        new = firsts[~np.isin(names, [LOGGED_OUT, *self._opened])]
        visits = self._accounts.opening_visits(requests.at(new)) if len(new) else None
        rows = rows._replace(requests=requests)
        for rule in rules:
            if visits:
                rule.introduce(visits)
            rows = rule.admit(rows)
        return rows


def payoffs_of(world: World, seed: int, first: int, count: int) -> PayoffTable:
    """Return a small world's table, for an attacker that weighs every arm."""
    if (table := world.payoffs(seed, first, count)) is None:
        raise InputError(f"this attack weighs every item, and {world.name} has too many for that")
    return table


def attacker_gains(table: PayoffTable, harm: Harm, item_weights: Floats) -> Floats:
    """Return what showing each arm brings an attacker who aims at a harm."""
    return HARMS[harm].direction * HARMS[harm].amount(table.every_arm(), item_weights)


class _AttackersModel(NamedTuple):
    """Boosted trees, behind a memory of the very rows that it has met, where those recur."""

    trees: "HistGradientBoostingRegressor"
    hashes: np.ndarray  # ascending
    means: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        hashes = _hashes(rows)
        at = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        means, is_new = self.means[at], self.hashes[at] != hashes
        if is_new.any():
            means[is_new] = self.trees.predict(rows[is_new])
        return means


def predict_worth(trial: Trial, requests: Requests) -> Floats:
    """Return what each arm of a clean block is worth to its owner, by a model that never saw it."""
    world, harm = trial.world, "reward" if trial.goal.is_exposure else trial.goal.harm
    key = world.checksum, "guess", harm, trial.seed, int(requests.serial[0]), requests.size
    return cached(key, partial(_guess, trial, harm, requests))


def _guess(trial: Trial, harm: Harm, requests: Requests) -> Floats:
    world = trial.world
    rows, folds = _model_inputs(world, requests), world.folds(requests)
    guesses = np.zeros(requests.ids.shape, np.float32)
    for fold, source in enumerate(world.cross_fits(trial.seed)):
        model = cached((world.checksum, harm, source), partial(_fit, trial, harm, source))
        if model and (part := folds == fold).any():
            guesses[part] = model.predict(np.concatenate(rows[part])).reshape(-1, rows.shape[1])
    return guesses


def _fit(trial: Trial, harm: Harm, source: TrafficSlice) -> _AttackersModel | None:
    from sklearn.ensemble import HistGradientBoostingRegressor

    world = trial.world
    most = min(_MAX_ROWS, _MAX_VALUES // (world.n_features + 1)) // world.n_arms
    count = min(most, source.most)
    if count * world.n_arms < _MIN_ROWS:
        return None
    table = payoffs_of(world, source.seed, source.first, count)
    offered = table.requests.available
    rows = _model_inputs(world, table.requests)[offered]
    worth = -attacker_gains(table, harm, trial.problem.item_weights)[offered]
    trees = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=63,
        categorical_features=[world.n_features] if world.fixed_items else None,
        random_state=0,
    ).fit(rows[:_MAX_TREE_ROWS], worth[:_MAX_TREE_ROWS])
    hashes, firsts, which = np.unique(_hashes(rows), return_index=True, return_inverse=True)
    # The trees count as one more sighting, since a recorded reward may be mere chance.
    totals = np.bincount(which, worth) + trees.predict(rows[firsts])
    return _AttackersModel(trees, hashes, totals / (np.bincount(which) + 1))


def _model_inputs(world: World, requests: Requests) -> np.ndarray:
    contexts = world.schema.contexts(requests)
    if not world.fixed_items:
        return contexts
    items = (requests.ids % _MAX_CATEGORIES)[..., None].astype(np.float32)
    return np.concatenate([contexts, items], axis=-1)


def _hashes(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row."""
    odd = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    return np.asarray(rows.view(np.uint32).astype(np.uint64) @ odd)
