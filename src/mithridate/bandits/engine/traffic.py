"""What a seed's requests hold before anyone acts. Every attack on that seed meets the same."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mithridate.bandits.engine.shelf import kept_pieces
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.requests import BLOCK, ClickModel, Flags, Floats
from mithridate.bandits.worlds import Rounds
from mithridate.core.harms import Harm

_READING_STREAM = int.from_bytes(b"reading")


class Traffic(NamedTuple):
    """A block of rounds, with the lists that a run is measured against."""

    rounds: Rounds
    luck: Floats  # of each position's view
    best: Floats  # the reward of the best list
    random_regret: Floats


def traffic(trial: Trial, spelt_out: bool) -> Iterator[Traffic]:
    """Contexts are `spelt_out` for every arm where an attack or a defence may change them."""
    total = min(trial.rounds, trial.stop_after)
    name = "traffic", trial.seed, trial.history, total, trial.slots, spelt_out
    return kept_pieces(trial.world, name, _drawn(trial, total, spelt_out))


def amounts(rounds: Rounds, harm: Harm, item_weights: Floats) -> Floats:
    return item_weights[rounds.requests.ids] if harm == "exposure" else rounds.amounts(harm)


def _drawn(trial: Trial, total: int, spelt_out: bool) -> Iterator[Traffic]:
    world, problem = trial.world, trial.problem
    # History that was played at random used up the data's first rounds. A log's did not.
    start = 0 if world.logged_requests else trial.history
    random = np.random.default_rng([trial.seed, _READING_STREAM])
    for first in range(0, total, BLOCK):
        rounds = world.span(trial.seed, start + first, min(BLOCK, total - first))
        requests = rounds.requests._replace(number=first + np.arange(rounds.requests.size))
        if spelt_out:
            requests = requests.with_contexts(world.schema.contexts(requests))
        offered = requests.available
        is_placed = np.arange(trial.slots) < offered.sum(axis=1, keepdims=True)
        luck = random.random(is_placed.shape, np.float32)
        yardsticks = _yardsticks(rounds, problem.click_model, is_placed)
        yield Traffic(rounds._replace(requests=requests), luck, *yardsticks)


def _yardsticks(rounds: Rounds, click_model: ClickModel, is_placed: Flags) -> tuple[Floats, Floats]:
    falling = -np.sort(np.where(rounds.requests.available, -rounds.means, np.inf))
    listed = np.where(is_placed, falling[:, : is_placed.shape[1]], np.float32(0))
    best = np.sum(np.sort(click_model.views(listed))[:, ::-1] * listed, axis=1)
    usual = rounds.means.mean(axis=1, where=rounds.requests.available, keepdims=True) * is_placed
    return best, best - np.sum(click_model.views(usual) * usual, axis=1)
