"""The search for the lies that do most for each unit of the budget."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from mithridate.bandits.attacks.planned.forecast import Forecast
from mithridate.bandits.attacks.planned.probing import Allowance
from mithridate.bandits.attacks.planned.shadow import Shadow
from mithridate.bandits.model.requests import Doubles, Flags, Floats, Indices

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


class MoveSearch:
    """The search among some openings, on one shadow.

    It is run again whenever the defence turns out dearer than was guessed. What a move gains does
    not depend on its cost, so that is worked out once.
    """

    def __init__(self, shadow: Shadow, forecast: Forecast, openings: Openings, budget: int) -> None:
        self._shadow, self._forecast, self._openings = shadow, forecast, openings
        self._budget, self._models = budget, shadow.models_of(openings.items)
        self._weights, inputs = shadow.weights[self._models], openings.inputs
        # n rows of x move the weights by A⁻¹x · n·error / (1 + n·reach), with the reach xᵀA⁻¹x.
        self._levers, inverses = np.empty_like(inputs), np.linalg.inv(shadow.matrices)
        for model in np.unique(self._models):
            self._levers[self._models == model] = inputs[self._models == model] @ inverses[model]
        self._reach = np.sum(self._levers * inputs, 1)
        self._errors = openings.rewards - np.sum(self._weights * inputs, 1)
        # So many rows take an item out of the attacker's reach.
        leads = openings.leads + shadow.temperature
        excess = np.maximum(-self._errors - leads, 1e-12)
        self._lasts = np.where(-self._errors > leads, leads / (self._reach * excess), np.inf)
        self._gains: dict[tuple[int, int], float] = {}  # by opening and times
        self._gains_at_once: dict[int, tuple[Indices, Floats]] = {}  # by size, with their rows

    def best_moves(self, costs: Costs, padding_rate: Callable[[int, float], float]) -> list[Move]:
        """Return the best move and, if that is small, some nearly as good on other items.

        Args:
            padding_rate: What a row of padding gains by itself, given a lie's round and reward.
        """
        openings, found = self._openings, []
        tried = {is_padded: self._shortlist(costs, is_padded) for is_padded in (False, True)}
        self._follow([*tried[False], *tried[True]])
        for is_padded, pairs in tried.items():
            for opening, times in pairs:
                gain, allowance = self._gains[opening, times], costs.allowances[opening]
                rows = float(costs.table[allowance, int(is_padded), times - 1])
                if is_padded:
                    lie = int(openings.rounds[opening]), float(openings.rewards[opening])
                    gain += (rows - times) * costs.admitted_padding[allowance] * padding_rate(*lie)
                found.append(Move(opening, times, is_padded, rows, gain))

        rates, moves = np.array([move.gain / move.rows for move in found]), dict[int, Move]()
        for place in np.argsort(-rates):
            spent, move = sum(one.rows for one in moves.values()), found[place]
            if (
                spent >= _SIZES[0] * self._budget
                or rates[place] < _NEARLY_AS_GOOD * rates.max() > 0
            ):
                break
            if spent + move.rows <= costs.table.shape[-1]:
                moves.setdefault(int(openings.items[move.opening]), move)
        return list(moves.values())

    def _follow(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Work out what each opening gains by the end of the run, if it is told so many times."""
        if new := [pair for pair in dict.fromkeys(pairs) if pair not in self._gains]:
            at, times = np.transpose(new)
            rates = gain_rates(self._shadow, self._forecast, self._openings.at(at), times)
            self._gains.update(zip(new, (times * rates).tolist(), strict=True))

    def _shortlist(self, costs: Costs, is_padded: bool) -> list[tuple[int, int]]:
        """Return the openings, each with a number of times, that do most at once."""
        most = np.minimum(np.ceil(self._lasts), costs.room(is_padded))
        rewards, found = self._openings.rewards, list[tuple[int, int]]()
        for reward in np.unique(rewards[most >= 1]):
            able = np.flatnonzero((rewards == reward) & (most >= 1))
            able = able[np.argsort(-self._reach[able] * np.abs(self._errors[able]))[:_MOST_TRIED]]
            for size in np.unique(np.minimum(np.ceil(_SIZES * self._budget), most[able].max())):
                rows = np.minimum(size, most[able]).astype(int)
                gains = self._gain_at_once(int(size), able, rows)
                best = np.argsort(-gains / costs.rows(able, is_padded, rows))[:_FOLLOWED]
                found += zip(able[best].tolist(), rows[best].tolist(), strict=True)
        return found

    def _gain_at_once(self, size: int, openings: Indices, rows: Indices) -> Floats:
        count = len(self._models)
        blank = np.zeros(count, int), np.zeros(count, np.float32)
        known_rows, gains = self._gains_at_once.setdefault(size, blank)
        if (is_new := known_rows[openings] != rows).any():
            at, times = openings[is_new], rows[is_new]
            steps = times * self._errors[at] / (1 + times * self._reach[at])
            weights = self._weights[at] + steps[:, None] * self._levers[at]
            known_rows[at], gains[at] = (
                times,
                self._forecast.gain_at_once(self._models[at], weights),
            )
        return gains[openings]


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
