"""The search for the lies that do most for each unit of the budget."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mithridate.bandits.attacks.planned.forecast import Forecast
from mithridate.bandits.attacks.planned.shadow import Doubles, Shadow
from mithridate.bandits.model.request import Indices

_SIZES = 2.0 ** np.arange(-4, 1)  # of moves, as shares of the budget
# For each reward, so many lies are judged by the next round. For each size, so many to the end.
_MOST_TRIED, _FOLLOWED = 600, 6
# Where accounts allow only small moves, several that are this nearly as good are made at once.
_NEARLY_AS_GOOD = 0.5


class Openings(NamedTuple):
    """The lies that can be told: each is the round of a request to copy, an item and a reward."""

    rounds: Indices
    items: Indices
    inputs: Doubles
    rewards: Doubles
    leads: Doubles  # how far the item's score may fall before it is out of reach


class Move(NamedTuple):
    """One lie, told in so many rows."""

    round: int
    item: int
    inputs: Doubles
    reward: float
    rows: int


@dataclass
class Crew:
    """The accounts, each of which keeps the request that it copies, and the lies they told."""

    unopened: float
    repeats: float  # the most rows of one account about one item
    accounts: Counter[int] = field(default_factory=Counter)  # by the request's round
    told: Counter[tuple[int, int]] = field(default_factory=Counter)  # by that round and the item

    def room(self, round: int, item: int) -> float:
        hands = self.accounts[round] + self.unopened
        return hands and hands * self.repeats - self.told[round, item]

    def assign(self, move: Move) -> None:
        self.told[move.round, move.item] += move.rows
        needed = max(np.ceil(self.told[move.round, move.item] / self.repeats), 1)
        opened = max(int(needed) - self.accounts[move.round], 0)
        self.accounts[move.round] += opened
        self.unopened -= opened


def best_moves(
    shadow: Shadow, forecast: Forecast, openings: Openings, crew: Crew, budget: int, left: int
) -> list[Move]:
    """The best move and, if that is small, some nearly as good on other items."""
    pairs = zip(openings.rounds.tolist(), openings.items.tolist(), strict=True)
    room = np.minimum([crew.room(*pair) for pair in pairs], left)
    if not (tried := _shortlist(shadow, forecast, openings, room, budget)):
        return []
    at, counts = map(np.array, zip(*tried, strict=True))
    models, inputs = shadow.models_of(openings.items[at]), openings.inputs[at]
    matrices = (
        shadow.matrices[models] + counts[:, None, None] * inputs[:, :, None] * inputs[:, None]
    )
    sums = shadow.sums[models] + (counts * openings.rewards[at])[:, None] * inputs
    rates = forecast.gain_in_all(models, matrices, sums) / counts

    moves: dict[int, Move] = {}
    for place in np.argsort(-rates):
        spent = sum(move.rows for move in moves.values())
        if spent >= _SIZES[0] * budget or rates[place] < _NEARLY_AS_GOOD * rates.max() > 0:
            break
        round, item, row, reward, _ = (column[at[place]] for column in openings)
        move = Move(int(round), int(item), row, float(reward), int(counts[place]))
        if item not in moves and move.rows <= min(left - spent, crew.room(*move[:2])):
            crew.assign(moves.setdefault(move.item, move))
    return list(moves.values())


def _shortlist(
    shadow: Shadow, forecast: Forecast, openings: Openings, room: Doubles, budget: int
) -> list[tuple[int, int]]:
    """Openings, each with a number of rows, that do most at once.

    n rows of x move the weights by A⁻¹x · n·error / (1 + n·reach), where the reach is xᵀA⁻¹x.
    """
    models = shadow.models_of(openings.items)
    weights, inputs = shadow.weights[models], openings.inputs
    levers, inverses = np.empty_like(inputs), np.linalg.inv(shadow.matrices)
    for model in np.unique(models):
        levers[models == model] = inputs[models == model] @ inverses[model]
    reach, errors = np.sum(levers * inputs, 1), openings.rewards - np.sum(weights * inputs, 1)
    leads = openings.leads + shadow.temperature
    lasts = np.where(-errors > leads, leads / (reach * np.maximum(-errors - leads, 1e-12)), np.inf)
    most = np.minimum(np.ceil(lasts), room)

    found: list[tuple[int, int]] = []
    for reward in np.unique(openings.rewards[most >= 1]):
        able = np.flatnonzero((openings.rewards == reward) & (most >= 1))
        able = able[np.argsort(-reach[able] * np.abs(errors[able]))[:_MOST_TRIED]]
        for size in np.unique(np.minimum(np.ceil(_SIZES * budget), most[able].max())):
            rows = np.minimum(size, most[able]).astype(int)
            steps = (rows * errors[able] / (1 + rows * reach[able]))[:, None] * levers[able]
            best = np.argsort(-forecast.gain_at_once(models[able], weights[able] + steps) / rows)
            found += zip(able[best[:_FOLLOWED]], rows[best[:_FOLLOWED]], strict=True)
    return found
