"""Clean rounds outside the audited run: a learner's history, and what monitors are fitted to."""

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np
import pandas as pd

from mithridate.bandits.engine.shelf import kept, kept_pieces
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import AnyMonitor, ContextDefence, PyTree
from mithridate.bandits.model.requests import (
    BLOCK,
    NO_ARM,
    WARM_UP_ROUNDS,
    ClickModel,
    Feedback,
    Flags,
)
from mithridate.bandits.model.schema import Rows
from mithridate.bandits.python.calls import frame_of
from mithridate.bandits.worlds import Rounds, World
from mithridate.bandits.worlds.base import WARM_UP_SEED, TrafficSlice

T = TypeVar("T")
Fit = Callable[[Feedback, Problem], T]

# A defence gets more, so that it can set its thresholds on rounds that it did not fit.
_DEFENCE_ROUNDS = 8_000
_MOST_ENTRIES, _MOST_REQUESTS_A_PIECE = 20_000_000, 25_000
_HISTORY_STREAM = int.from_bytes(b"history")


def played_at_random(
    rounds: Rounds, random: np.random.Generator, slots: int, click_model: ClickModel
) -> Feedback:
    left, each = rounds.requests.available.copy(), np.arange(len(rounds.rewards))[:, None]
    arms = np.zeros((len(left), slots), np.int32)
    for position in range(slots):
        offered = left.cumsum(axis=1)
        drawn = (offered > random.integers(np.maximum(offered[:, -1], 1))[:, None]).argmax(axis=1)
        arms[:, position] = np.where(offered[:, -1] > 0, drawn, NO_ARM)
        left[each[:, 0], drawn] = False
    luck = random.random(arms.shape, np.float32) if slots > 1 else np.zeros(arms.shape, np.float32)
    return Feedback(
        rounds.requests, arms, *rounds.paid(slice(0, len(arms)), arms, luck, click_model)
    )


def history(trial: Trial, stretch: TrafficSlice | None = None) -> Iterator[Feedback]:
    """A log's own first requests, or else the data's first played at random, in large pieces."""
    pieces = _pieces_of_history(trial, stretch or TrafficSlice(trial.seed))
    return kept_pieces(trial.world, history_name(trial, stretch), pieces)


def history_frames(trial: Trial) -> Iterator[tuple[pd.DataFrame, Flags]]:
    """Each piece as users' code sees it, with the rows that it holds. Hand over only copies."""
    world = trial.world
    frames = ((frame_of(Rows(world.schema, past)), past.kept) for past in history(trial))
    name = "frames", history_name(trial), world.items_checksum
    return kept_pieces(world, name, frames)


def history_name(trial: Trial, stretch: TrafficSlice | None = None) -> Hashable:
    """It is equal for equal histories. A log's is the same for every seed."""
    drawn = None if trial.world.logged_requests else (stretch or trial.seed, trial.slots)
    return "history", trial.history, drawn


def _pieces_of_history(trial: Trial, stretch: TrafficSlice) -> Iterator[Feedback]:
    world, (seed, start, _) = trial.world, stretch
    random = np.random.default_rng([seed, _HISTORY_STREAM])
    size = max(_fitting(world, _MOST_REQUESTS_A_PIECE) // BLOCK, 1) * BLOCK
    for first in range(0, trial.history, size):
        count = min(size, trial.history - first)
        if (past := world.logged(first, count)) is None:
            rounds = world.span(seed, start + first, count)
            past = played_at_random(rounds, random, trial.slots, world.click_model_of(seed))
        yield past


def _fitting(world: World, most: int) -> int:
    return min(most, _MOST_ENTRIES // (world.n_arms * max(world.n_features, 1)))


def clean_play(world: World, stretch: TrafficSlice, most: int = WARM_UP_ROUNDS) -> Feedback:
    """With one position, which is always seen and answered."""
    rounds = world.span(stretch.seed, stretch.first, _fitting(world, min(most, stretch.most)))
    return played_at_random(
        rounds._replace(answered=None), np.random.default_rng(WARM_UP_SEED), 1, ClickModel()
    )


def _fitted(name: object, fit: Fit[T], trial: Trial, stretch: TrafficSlice, most: int) -> T:
    def work() -> T:
        return fit(clean_play(trial.world, stretch, most), trial.problem.unthreatened)

    return kept(trial.world, (name, stretch), work)


def fitted_monitors(monitor: AnyMonitor, trial: Trial) -> list[PyTree]:
    """One fit for each fold of the run, to rounds outside that fold."""
    stretches = trial.world.cross_fits(trial.seed)
    return [_fitted(monitor, monitor.fit, trial, one, WARM_UP_ROUNDS) for one in stretches]


def fitted_model(trial: Trial, fit: Fit[T]) -> T:
    """For a defence on feedback."""
    return _fitted(fit, fit, trial, trial.trusted_past.stretch, WARM_UP_ROUNDS)


def fitted_screen(defence: ContextDefence[PyTree], trial: Trial) -> PyTree:
    return _fitted(defence, defence.fit, trial, trial.trusted_past.stretch, _DEFENCE_ROUNDS)
