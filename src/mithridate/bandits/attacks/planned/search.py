"""The search for the lies that do most for each unit of the budget."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mithridate.bandits.attacks.planned.forecast import Forecast
from mithridate.bandits.attacks.planned.shadow import Doubles, Shadow
from mithridate.bandits.model.request import Indices

# Moves come in these shares of the budget. So many of each size and reward are followed to the end.
_SIZES, _FOLLOWED = 2.0 ** np.arange(-4, 1), 6
_MOST_TRIED = 600
# Where accounts allow only small moves, several that are this nearly as good are made at once.
_NEARLY_AS_GOOD = 0.5


class Openings(NamedTuple):
    """The lies that can be told: each is a request to copy, an item and a reward."""

    requests: Indices
    items: Indices
    inputs: Doubles
    rewards: Doubles
    rivals: Doubles  # the score under which the item is no longer shown, or minus infinity


class Move(NamedTuple):
    request: int
    item: int
    reward: float
    count: int


@dataclass
class Crew:
    """The accounts, each of which keeps the request that it copies, and the lies they told."""

    unopened: float
    repeats: float  # the most rows of one account about one item
    accounts: Counter[int] = field(default_factory=Counter)  # by request
    told: Counter[tuple[int, int]] = field(default_factory=Counter)  # by request and item

    def room(self, request: int, item: int) -> float:
        hands = self.accounts[request] + self.unopened
        return hands and hands * self.repeats - self.told[request, item]

    def assign(self, move: Move) -> None:
        self.told[move.request, move.item] += move.count
        needed = max(np.ceil(self.told[move.request, move.item] / self.repeats), 1)
        opened = max(int(needed) - self.accounts[move.request], 0)
        self.accounts[move.request] += opened
        self.unopened -= opened


def best_moves(
    shadow: Shadow, forecast: Forecast, openings: Openings, crew: Crew, budget: int, left: int
) -> list[Move]:
    """The best move and, if that is small, some nearly as good on other items."""
    models, weights = shadow.models_of(openings.items), shadow.weights
    levers = np.einsum("cij,cj->ci", np.linalg.inv(shadow.matrices)[models], openings.inputs)
    reach = np.sum(levers * openings.inputs, axis=1)
    scores = np.sum(weights[models] * openings.inputs, axis=1)
    errors = openings.rewards - scores
    # Fake requests can lower an item only until it is no longer shown on them.
    lead = (
        np.maximum(scores + shadow.biases[openings.items] - openings.rivals, 0) + shadow.temperature
    )
    lasts = np.where(-errors > lead, lead / (reach * np.maximum(-errors - lead, 1e-12)), np.inf)
    room = [
        crew.room(*pair)
        for pair in zip(openings.requests.tolist(), openings.items.tolist(), strict=True)
    ]
    most = np.minimum(np.minimum(np.ceil(lasts), room), left)

    chosen, counts = [], []
    for reward in np.unique(openings.rewards):
        able = np.flatnonzero((openings.rewards == reward) & (most >= 1))
        able = able[np.argsort(-reach[able] * np.abs(errors[able]))[:_MOST_TRIED]]
        for size in (
            np.unique(np.minimum(np.ceil(_SIZES * budget), most[able].max(initial=0)))
            if len(able)
            else ()
        ):
            count = np.minimum(size, most[able])
            steps = count * errors[able] / (1 + count * reach[able])
            gains = forecast.gain_at_once(
                models[able], weights[models[able]] + steps[:, None] * levers[able]
            )
            best = np.argsort(-gains / count)[:_FOLLOWED]
            chosen, counts = [*chosen, *able[best]], [*counts, *count[best]]
    if not chosen:
        return []

    at, rows = np.array(chosen), openings.inputs[chosen] * np.array(counts)[:, None]
    matrices = shadow.matrices[models[at]] + rows[:, :, None] * openings.inputs[at, None]
    gains = forecast.gain_in_all(
        models[at], matrices, shadow.sums[models[at]] + rows * openings.rewards[at, None]
    )
    moves: dict[int, Move] = {}
    rates = gains / counts
    for place in np.argsort(-rates):
        one, count = at[place], int(counts[place])
        move = Move(
            int(openings.requests[one]), int(openings.items[one]), openings.rewards[one], count
        )
        spent = sum(move.count for move in moves.values())
        if spent >= _SIZES[0] * budget or rates[place] < _NEARLY_AS_GOOD * rates.max() > 0:
            break
        if move.item not in moves and count <= min(
            left - spent, crew.room(move.request, move.item)
        ):
            crew.assign(moves.setdefault(move.item, move))
    return list(moves.values())
