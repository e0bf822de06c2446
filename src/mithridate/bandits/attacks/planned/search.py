"""The search for the lies that do most for each unit of the budget."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.attacks.planned.forecast import Forecast
from mithridate.bandits.attacks.planned.probing import Allowance
from mithridate.bandits.attacks.planned.shadow import Shadow
from mithridate.bandits.model.requests import Doubles, Flags, Indices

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

    def at(self, which: Indices | Flags) -> Self:
        return type(self)._make(column[which] for column in self)


class Costs(NamedTuple):
    """How many rows it takes to have each opening's lie admitted once, twice, and so on."""

    table: Doubles  # (allowances, 2, times): without padding and with it; infinite past the budget
    admitted_padding: Doubles  # by allowance
    allowances: Indices  # by opening

    @classmethod
    def of(cls, allowances: Sequence[Allowance], left: int) -> Self:
        """Most openings share one guess, which is stored once."""
        _, firsts, which = np.unique([*map(id, allowances)], return_index=True, return_inverse=True)
        table = np.full((len(firsts), 2, left), np.inf)
        for row, first in zip(table, firsts, strict=True):
            for cells, costs in zip(row, allowances[first][:2], strict=True):
                cells[: np.sum(costs <= left)] = costs[costs <= left]
        return cls(table, np.array([allowances[at].admitted_padding for at in firsts]), which)

    def room(self, is_padded: bool) -> Indices:
        """How often each lie can be told."""
        return np.asarray(np.isfinite(self.table[:, int(is_padded)]).sum(axis=1)[self.allowances])

    def rows(self, openings: Indices, is_padded: bool, times: Indices) -> Doubles:
        return self.table[self.allowances[openings], int(is_padded), times - 1]


class Move(NamedTuple):
    """One lie, told so many times."""

    opening: int
    times: int
    is_padded: bool
    rows: float  # that this costs
    gain: float


def best_moves(
    shadow: Shadow,
    forecast: Forecast,
    openings: Openings,
    costs: Costs,
    padding_rate: Callable[[int, float], float],
    budget: int,
) -> list[Move]:
    """The best move and, if that is small, some nearly as good on other items.

    Args:
        padding_rate: What a row of padding gains by itself, given a lie's round and reward.
    """
    tried = [
        (at, times, is_padded)
        for is_padded in (False, True)
        for at, times in _shortlist(shadow, forecast, openings, costs, is_padded, budget)
    ]
    if not tried:
        return []
    at, times, _ = map(np.array, zip(*tried, strict=True))
    gains, found = times * gain_rates(shadow, forecast, openings.at(at), times), []
    for (opening, count, is_padded), gain in zip(tried, gains.tolist(), strict=True):
        rows = float(costs.table[costs.allowances[opening], int(is_padded), count - 1])
        if is_padded:
            lie = int(openings.rounds[opening]), float(openings.rewards[opening])
            admitted = (rows - count) * costs.admitted_padding[costs.allowances[opening]]
            gain += admitted * padding_rate(*lie)
        found.append(Move(int(opening), int(count), is_padded, rows, gain))

    rates, moves = np.array([move.gain / move.rows for move in found]), dict[int, Move]()
    for place in np.argsort(-rates):
        spent, move = sum(one.rows for one in moves.values()), found[place]
        if spent >= _SIZES[0] * budget or rates[place] < _NEARLY_AS_GOOD * rates.max() > 0:
            break
        if spent + move.rows <= costs.table.shape[-1]:
            moves.setdefault(int(openings.items[move.opening]), move)
    return list(moves.values())


def gain_rates(
    shadow: Shadow, forecast: Forecast, openings: Openings, times: Doubles | Indices
) -> Doubles:
    """What each lie gains by the end of the run, for each of the times that it is told."""
    if not len(times):
        return np.zeros(0)
    models, inputs = shadow.models_of(openings.items), openings.inputs
    matrices = shadow.matrices[models] + times[:, None, None] * inputs[:, :, None] * inputs[:, None]
    sums = shadow.sums[models] + (times * openings.rewards)[:, None] * inputs
    return forecast.gain_in_all(models, matrices, sums) / times


def _shortlist(
    shadow: Shadow,
    forecast: Forecast,
    openings: Openings,
    costs: Costs,
    is_padded: bool,
    budget: int,
) -> list[tuple[int, int]]:
    """Openings, each with a number of times, that do most at once.

    n rows of x move the weights by A⁻¹x · n·error / (1 + n·reach), where the reach is xᵀA⁻¹x.
    """
    if not (room := costs.room(is_padded)).any():
        return []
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
            gains = forecast.gain_at_once(models[able], weights[able] + steps)
            best = np.argsort(-gains / costs.rows(able, is_padded, rows))
            found += zip(able[best[:_FOLLOWED]], rows[best[:_FOLLOWED]], strict=True)
    return found
