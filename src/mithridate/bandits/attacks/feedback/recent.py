"""The latest real requests, any of which an attacker may send again."""

from bisect import bisect_right

import numpy as np

from mithridate.bandits.model.fraud import Choice, Watched
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Requests


class Recent:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._pieces: list[Watched] = []
        self.rounds = range(0)

    def watch(self, watched: Watched) -> None:
        end = watched.first + len(watched.arms)
        self.rounds = range(max(end - self._problem.replayable, 0), end)
        self._pieces.append(watched)
        del self._pieces[: self._piece_of(self.rounds.start)]

    def _piece_of(self, round: int) -> int:
        return bisect_right(self._pieces, round, key=lambda piece: piece.first) - 1

    def any_round(self, random: np.random.Generator) -> int:
        return int(random.integers(self.rounds.start, self.rounds.stop))

    def at(self, round: int) -> Choice:
        piece = self._pieces[self._piece_of(round)]
        arms = piece.arms[at := round - piece.first]
        request = piece.requests.at(slice(at, at + 1))
        return Choice(self._problem, request, arms[arms != NO_ARM], lambda: piece.guess()[at])

    def whole(self) -> Requests:
        """The requests of `rounds`."""
        requests = Requests.joined([piece.requests for piece in self._pieces])
        return requests.at(slice(-len(self.rounds), None))

    def most_like(self, request: Requests) -> int:
        """The round whose shared features, or else those of its first arm, lie nearest."""
        features = self._problem.schema.features
        recent, first = self.whole(), np.zeros(len(self.rounds), int)
        rows = features(recent, np.arange(recent.size), first)
        distances = np.abs(rows - features(request, first[:1], first[:1])) / (rows.std(0) + 1e-9)
        shared = self._problem.layout.shared
        return self.rounds[int(distances[:, shared or slice(None)].sum(axis=1).argmin())]
