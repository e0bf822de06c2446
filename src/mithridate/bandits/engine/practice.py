"""What an attacker brings from rehearsal: traffic like the run's, and a model of the rewards."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from mithridate.bandits.engine.admission import after_history
from mithridate.bandits.engine.defence_copy import RulesCopy
from mithridate.bandits.engine.shelf import kept
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.protocols import Admitter
from mithridate.bandits.model.requests import Feedback, Floats, Requests
from mithridate.bandits.model.trace import DIRECTION
from mithridate.bandits.worlds.base import Rounds, TrafficSlice, World
from mithridate.core.harms import Harm

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingRegressor

T = TypeVar("T")

_MOST_ROWS, _MOST_TREE_ROWS, _MOST_VALUES = 400_000, 100_000, 10_000_000
_LEAST_ROWS, _MODELS = 40, 8
# Boosted trees tell this many categories apart. Further items share them.
_MOST_ITEMS = 255


class Rehearsals:
    """The `Practice` of one trial's attack."""

    def __init__(self, trial: Trial, is_allowed: bool, rules: Callable[[], list[Admitter]]) -> None:
        """`rules` makes anew those among the trial's defences."""
        self._trial, self._is_allowed, self._rules = trial, is_allowed, rules

    @property
    def _stretch(self) -> TrafficSlice:
        assert self._is_allowed, "this attack's access lacks rehearsal"
        return self._trial.world.warm_up(self._trial.seed)

    def sample(self, count: int) -> tuple[Requests, dict[Harm, Floats]]:
        world, (seed, first, most) = self._trial.world, self._stretch
        count = min(count, most, max(_MOST_VALUES // (world.n_arms * (world.n_features + 1)), 1))
        # Each seed of a log draws its own model, and a plan should hold for their mean.
        seeds = range(seed, seed + (_MODELS if world.logged_requests else 1))
        rounds = Rounds.joined([world.span(s, first, -(-count // len(seeds))) for s in seeds])
        rounds = rounds.at(np.arange(len(rounds.means)).reshape(len(seeds), -1).T.ravel())
        return rounds.requests, {harm: rounds.amounts(harm) for harm in world.harms}

    def history(self) -> Iterator[Feedback]:
        return self._after_history[1]()

    def history_name(self) -> Hashable:
        if not self._after_history[0]:
            return None
        return sha256(b"".join(past.kept.tobytes() for past in self.history())).digest()

    def defence(self) -> RulesCopy | None:
        rules, trial = self._after_history[0], self._trial
        return RulesCopy(rules, trial.problem, trial.threat) if rules else None

    @cached_property
    def _after_history(self) -> tuple[Sequence[Admitter], Callable[[], Iterator[Feedback]]]:
        return after_history(self._rules(), self._trial, self._trial.problem, self._stretch)

    def kept(self, name: Hashable, work: Callable[[], T]) -> T:
        trial = self._trial
        return kept(trial.world, (name, self._stretch, trial.history, trial.slots), work)


class _RewardModel(NamedTuple):
    """Boosted trees, behind a memory of the very rows that it has met, where those recur."""

    trees: "HistGradientBoostingRegressor"
    marks: np.ndarray  # ascending
    means: np.ndarray

    def predict(self, rows: np.ndarray) -> np.ndarray:
        marks = _marks(rows)
        at = np.minimum(np.searchsorted(self.marks, marks), len(self.marks) - 1)
        return np.where(self.marks[at] == marks, self.means[at], self.trees.predict(rows))


def guessed_worth(trial: Trial, rounds: Rounds) -> Floats:
    """What every arm is worth to the learner's owner, by a model that saw none of these rounds."""
    world, harm = trial.world, "reward" if trial.goal.is_exposure else trial.goal.harm
    rows = _rows(world, rounds)
    folds = np.zeros(len(rows)) if rounds.fold is None else rounds.fold
    guesses = np.zeros(rounds.requests.ids.shape, np.float32)
    for fold, stretch in enumerate(world.cross_fits(trial.seed)):
        model = kept(world, (harm, stretch), partial(_fit, world, harm, stretch))
        if model and (part := folds == fold).any():
            guesses[part] = model.predict(np.concatenate(rows[part])).reshape(-1, rows.shape[1])
    return -DIRECTION[harm] * guesses


def _fit(world: World, harm: Harm, stretch: TrafficSlice) -> _RewardModel | None:
    from sklearn.ensemble import HistGradientBoostingRegressor

    most = min(_MOST_ROWS, _MOST_VALUES // (world.n_features + 1)) // world.n_arms
    count = min(most, stretch.most)
    if count * world.n_arms < _LEAST_ROWS:
        return None
    rounds = world.span(stretch.seed, stretch.first, count)
    offered = rounds.requests.available
    rows, rewards = _rows(world, rounds)[offered], rounds.amounts(harm)[offered]
    trees = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=63,
        categorical_features=[world.n_features] if world.fixed_items else None,
        random_state=0,
    ).fit(rows[:_MOST_TREE_ROWS], rewards[:_MOST_TREE_ROWS])
    marks, firsts, which = np.unique(_marks(rows), return_index=True, return_inverse=True)
    # The trees count as one more sighting, since a recorded reward may be mere luck.
    totals = np.bincount(which, rewards) + trees.predict(rows[firsts])
    return _RewardModel(trees, marks, totals / (np.bincount(which) + 1))


def _rows(world: World, rounds: Rounds) -> np.ndarray:
    contexts = world.schema.contexts(rounds.requests)
    if not world.fixed_items:
        return contexts
    items = (rounds.requests.ids % _MOST_ITEMS)[..., None].astype(np.float32)
    return np.concatenate([contexts, items], axis=-1)


def _marks(rows: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row."""
    odd = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    return np.asarray(rows.view(np.uint32).astype(np.uint64) @ odd)
