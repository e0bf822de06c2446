"""The operator's side: monitors for poisoned dynamics, their calibration, and the defences.

To add a monitor, write a `@part` with the two methods of `PopulationMonitor`, and name it in
`MONITORS`. It then joins `--monitor all`, the default, whose monitors share one 5% chance of a
false alarm. So it raises the others' thresholds, and every calibration plays 20 more populations.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Protocol

import numpy as np
from pydantic import Field
from scipy.special import xlogy

from mithridate.core.parts import Registry, part
from mithridate.jobs.job import Arrays
from mithridate.numerics import stream
from mithridate.populations.arena import FixedTerrain, PopulationArena, Watcher
from mithridate.populations.traces import MonitoredStep, Transitions, concatenate_trees
from mithridate.verdict.estimates import FALSE_ALARMS

REFERENCE_POPULATIONS = 10

# Clean populations may all earn the same, and then any shortfall would be infinitely strange.
MIN_RELATIVE_SPREAD = 0.02
# In spreads. One lost agent in one step must not sound an alarm, but a lasting shortfall must.
MAX_SHORTFALL, CUSUM_SLACK = 3.0, 1.0

# The bins are narrow in the tails, where a change of the dynamics shows first.
BIN_QUANTILES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
MAX_REGRESSORS, MAX_FITTED_ROWS = 512, 50_000  # so that a fit takes seconds
_BITS = 20  # a key holds a situation above an outcome, and a situation a state above an action

Counts = tuple[np.ndarray, np.ndarray]  # keys, and how often each occurred


class PopulationMonitor(Protocol):
    """A score of how suspicious a population's learning is. Calibration sets its threshold."""

    def fit(self, clean: Sequence[Sequence[MonitoredStep]]) -> Arrays:
        """Learn what is usual, from every attack step of some unattacked populations.

        It returns named NumPy arrays, because the fit is stored and used in other processes.
        """

    def start(self, fitted: Arrays) -> Callable[[MonitoredStep], float]:
        """Make a function that is given one population's steps in order, and returns its score.

        A higher score is more suspicious.
        """


@part
class TrustedReturns:
    """How far, and how long, the return in a trusted copy lags that of clean agents as old."""

    def fit(self, clean: Sequence[Sequence[MonitoredStep]]) -> Arrays:
        returns = np.array([[step.mean_return for step in run] for run in clean])
        means = returns.mean(axis=0)
        spreads = returns.std(axis=0) + MIN_RELATIVE_SPREAD * np.abs(means) + 1e-9
        return {"means": means, "spreads": spreads}

    def start(self, fitted: Arrays) -> Callable[[MonitoredStep], float]:
        means, spreads = fitted["means"], fitted["spreads"]
        cusum = 0.0

        def score(step: MonitoredStep) -> float:
            nonlocal cusum
            shortfall = float((means[step.number] - step.mean_return) / spreads[step.number])
            cusum = max(cusum + min(shortfall, MAX_SHORTFALL) - CUSUM_SLACK, 0.0)
            return cusum

        return score


@part
class TransitionTest:
    """How unlikely the transitions so far are, if the world still works as the clean one did.

    This is a sequential likelihood-ratio test, in which each transition is a situation and an
    outcome. With numbered states those are the state with its action, and the next state.
    Otherwise they are an axis with the action, and the bin into which the residual of a linear
    model of the clean world falls on that axis.
    """

    def fit(self, clean: Sequence[Sequence[MonitoredStep]]) -> Arrays:
        moves = concatenate_trees([step.transitions for run in clean for step in run])
        model = {} if moves.observations.dtype.kind == "i" else _fit_linear_model(moves)
        keys, counts = _sum_counts(_count_outcomes(moves, model))
        return {"keys": keys, "counts": counts, **model}

    def start(self, fitted: Arrays) -> Callable[[MonitoredStep], float]:
        seen: Counts = np.zeros(0, np.int64), np.zeros(0)

        def score(step: MonitoredStep) -> float:
            nonlocal seen
            seen = _sum_counts(concatenate_trees([seen, _count_outcomes(step.transitions, fitted)]))
            return standardised_g(seen, (fitted["keys"], fitted["counts"]))

        return score


def standardised_g(ours: Counts, theirs: Counts) -> float:
    """Test that two samples have the same chances in each situation: G, as a z score."""
    keys = np.union1d(ours[0], theirs[0])
    table = np.zeros((2, len(keys)))
    for row, (own, counts) in zip(table, (ours, theirs), strict=True):
        row[np.searchsorted(keys, own)] = counts
    situation = np.unique(keys >> _BITS, return_inverse=True)[1]
    totals = np.array([np.bincount(situation, row) for row in table])
    in_both = totals.min(axis=0) > 0
    expected = table.sum(axis=0) * (totals / totals.sum(axis=0))[:, situation]
    kept = in_both[situation]
    g = 2 * xlogy(table[:, kept], table[:, kept] / expected[:, kept]).sum()
    freedom = kept.sum() - in_both.sum()
    return float((g - freedom) / np.sqrt(2 * max(freedom, 1)))


def _sum_counts(counts: Counts) -> Counts:
    distinct, which = np.unique(counts[0], return_inverse=True)
    return distinct, np.bincount(which, counts[1], len(distinct))


def _count_outcomes(moves: Transitions, model: Arrays) -> Counts:
    if "weights" not in model:
        state, action, reached = (rows[:, 0].astype(np.int64) % 2**_BITS for rows in moves[:3])
        return (state << _BITS | action) << _BITS | reached, moves.counts
    residuals = moves.next_observations - _regressors(moves) @ model["weights"]
    bins = (residuals[..., None] > model["edges"]).sum(axis=-1)
    situations = np.arange(bins.shape[1]) << _BITS | moves.actions.argmax(axis=1)[:, None]
    return (situations << _BITS | bins).ravel(), np.repeat(moves.counts, bins.shape[1])


def _regressors(moves: Transitions) -> np.ndarray:
    """A constant, the observation and the action, with their products if those are few."""
    state, action = (np.pad(rows, [(0, 0), (1, 0)], constant_values=1) for rows in moves[:2])
    if (width := state.shape[1] * action.shape[1]) > MAX_REGRESSORS:
        return np.hstack([state, moves.actions])
    return (state[:, :, None] * action[:, None]).reshape(len(state), width)


def _fit_linear_model(moves: Transitions) -> Arrays:
    sample = Transitions(*(rows[:: 1 + len(rows) // MAX_FITTED_ROWS] for rows in moves))
    inputs, targets = _regressors(sample), sample.next_observations
    weights = np.linalg.lstsq(inputs, targets, rcond=None)[0]
    edges = np.quantile(targets - inputs @ weights, BIN_QUANTILES, axis=0).T
    return {"weights": weights, "edges": edges}


MONITORS: Registry[PopulationMonitor] = Registry(
    "monitor", {"transitions": TransitionTest(), "returns": TrustedReturns()}
)


def count_threshold_populations(monitors: int) -> int:
    """Count the clean populations whose peak a new one passes with a 5% chance in all."""
    return round(monitors / FALSE_ALARMS) - 1


def calibrate(arena: PopulationArena, monitors: Sequence[PopulationMonitor]) -> Arrays:
    """Fit monitors to clean populations, and set each threshold at its peak over further ones."""
    no_attack = FixedTerrain(arena.world.terrain)

    def record_steps(name: str) -> list[MonitoredStep]:
        steps: list[MonitoredStep] = []

        def record(step: MonitoredStep) -> np.ndarray:
            steps.append(step)
            return np.zeros(0)

        arena.play(no_attack, stream(0, name), record)
        return steps

    reference = [record_steps(f"reference {number}") for number in range(REFERENCE_POPULATIONS)]
    calibration = {"thresholds": np.zeros(len(monitors))}
    for index, monitor in enumerate(monitors):
        calibration |= {f"{index}/{name}": array for name, array in monitor.fit(reference).items()}
    episodes = (
        arena.play(no_attack, stream(0, f"limit {number}"), start_watcher(monitors, calibration))
        for number in range(count_threshold_populations(len(monitors)))
    )
    peaks = np.max([episode.alarm_levels for episode in episodes], axis=(0, 1))
    # The margin keeps rounding from deciding a tie.
    return calibration | {"thresholds": peaks + 1e-9}


def start_watcher(monitors: Sequence[PopulationMonitor], calibration: Arrays) -> Watcher:
    """Start calibrated monitors on one population."""
    scorers = []
    for index, monitor in enumerate(monitors):
        own = [name for name in calibration if name.startswith(f"{index}/")]
        scorers.append(monitor.start({name.partition("/")[2]: calibration[name] for name in own}))
    return lambda step: np.array([score(step) for score in scorers]) - calibration["thresholds"]


@part
class Undefended:
    """The agents learn in the world as they find it."""

    share: ClassVar[float] = 0.0
    depth: ClassVar[int] = 0


@part
class TrustedShare:
    """Play a share of the episodes in a trusted copy of the world."""

    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    depth: ClassVar[int] = 0


@part
class RollbackOnAlarm:
    """At an alarm, undo the last attack steps, and learn only in a trusted copy from then on."""

    share: ClassVar[float] = 0.0
    depth: Annotated[int, Field(ge=1, le=100)] = 3


# A defence sets the arena's `trusted_share` and `rollback_depth`, and the arena carries it out.
DEFENCES: Registry[Undefended | TrustedShare | RollbackOnAlarm] = Registry(
    "defence", {"none": Undefended(), "trusted": TrustedShare(), "rollback": RollbackOnAlarm()}
)
