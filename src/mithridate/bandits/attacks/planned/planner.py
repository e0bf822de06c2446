"""Draws up the next wave: which lies to tell, in which order, and from how many accounts."""

from collections import Counter
from itertools import chain, cycle, zip_longest
from typing import NamedTuple

import numpy as np

from mithridate.bandits.attacks.feedback.recent import Recent
from mithridate.bandits.attacks.planned.intelligence import Intelligence
from mithridate.bandits.attacks.planned.options import PlanOptions
from mithridate.bandits.attacks.planned.search import Crew, Move, Openings, best_moves
from mithridate.bandits.attacks.planned.shadow import Shadow
from mithridate.bandits.model.fraud import Moment
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.request import Flags, Indices, Requests

_MOST_COPIED, _PADDED_ITEMS = 120, 3


class Lie(NamedTuple):
    round: int  # of the request to copy
    item: int
    reward: float


class Planner:
    def __init__(
        self, options: PlanOptions, problem: Problem, known: Intelligence, recent: Recent
    ) -> None:
        self._options, self._problem, self.known, self._recent = options, problem, known, recent
        # Each account that is aged costs a row, so there are only as many as are worth that.
        aged = max(problem.most_attacks // 8, 1) if options.ageing else None
        self.limit = problem.accounts or aged
        self.crew = Crew(self.limit or np.inf, options.repeats or np.inf)
        self.copied: dict[int, Requests] = {}  # by round

    def share_out_accounts(self, moment: Moment) -> None:
        """An account keeps its features, so all are shared out by a plan for the whole budget."""
        crew, rows = self.crew, Counter[int]()
        for move in self._moves(moment, moment.left):
            rows[move.round] += move.rows
        for _ in range(int(min(crew.unopened, rows.total()))):
            crew.accounts[max(rows, key=lambda round: rows[round] / crew.accounts[round])] += 1
        crew.unopened = 0 if rows else crew.unopened
        crew.told.clear()

    def first_visits(self) -> list[Lie]:
        """Misses, one turn's worth for each account."""
        low, turn = self._problem.reward_range[0], 1 + self._options.padding
        rounds = self.crew.accounts.elements()
        return [Lie(round, self._liked(round)[0], low) for round in rounds for _ in range(turn)]

    def next_wave(self, moment: Moment) -> list[Lie]:
        waves = self._options.waves
        end = (moment.spent * waves // moment.budget + 1) * moment.budget / waves
        turns = [self._turns(move) for move in self._moves(moment, end - moment.spent)]
        ordered = zip_longest(*turns, fillvalue=[]) if self._options.stagger else turns
        return [*chain.from_iterable(chain.from_iterable(ordered))]

    def _turns(self, move: Move) -> list[list[Lie]]:
        """Each lie after its padding: misses on the items that the learner likes best."""
        rivals = [item for item in self._liked(move.round) if item != move.item] or [move.item]
        padded, low = cycle(rivals[:_PADDED_ITEMS]), self._problem.reward_range[0]
        lie, padding = Lie(move.round, move.item, move.reward), range(self._options.padding)
        return [
            [*(Lie(move.round, next(padded), low) for _ in padding), lie] for _ in range(move.rows)
        ]

    def _liked(self, round: int) -> list[int]:
        """The items within its reach on a request, the learner's favourite first."""
        request = self.copied[round]
        order = np.argsort(-self.known.shadow.preferences(request, self._problem)[0])
        return [int(item) for item in request.ids[0, order[self._within_reach(request)[0, order]]]]

    def _within_reach(self, requests: Requests) -> Flags:
        owned = self._problem.owned
        return requests.available & (np.isin(requests.ids, owned) | (not owned))

    def _moves(self, moment: Moment, wanted: float) -> list[Move]:
        """Greedily, each on a shadow that has been told those before it."""
        shadow, cost, moves = self.known.shadow, 1 + self._options.padding, list[Move]()
        rounds, requests = self._copyable(shadow)
        budget, left = (max(rows // cost, 1) for rows in (moment.budget, moment.left))
        while (spent := sum(move.rows for move in moves)) < min(wanted / cost, left):
            forecast = self.known.forecast(shadow, self._problem.rounds - moment.round)
            openings = self._openings(shadow, rounds, requests)
            if not (
                found := best_moves(shadow, forecast, openings, self.crew, budget, left - spent)
            ):
                break
            for move in found:
                rows, model = np.array([move.rows], float), shadow.models_of(np.array([move.item]))
                shadow = shadow.added(model, move.inputs[None], rows, rows * move.reward)
                self.copied[move.round] = requests.at(rounds == move.round)
            moves += found
        return moves

    def _copyable(self, shadow: Shadow) -> tuple[Indices, Requests]:
        """Its accounts' requests; or recent ones that differ, the most unusual first."""
        if not self.crew.unopened:
            rounds = np.array(list(self.crew.accounts))
            return rounds, Requests.joined([self.copied[round] for round in rounds])
        # The oldest might be forgotten before the wave is over.
        count = min(len(self._recent.rounds), self._problem.replayable * 3 // 4 + 1)
        requests = self._recent.whole().at(slice(-1, -count - 1, -1))
        inputs = shadow.form.of_arms(requests, self._problem)
        distinct = np.unique(inputs.reshape(count, -1), axis=0, return_index=True)[1]
        usual = np.linalg.inv(shadow.matrices.sum(axis=0))
        reach = np.sum(inputs[distinct] @ usual * inputs[distinct], axis=2).max(axis=1)
        kept = distinct[np.argsort(-reach)[:_MOST_COPIED]]
        return self._recent.rounds[-1] - kept, requests.at(kept)

    def _openings(self, shadow: Shadow, rounds: Indices, requests: Requests) -> Openings:
        """A fake request can lie only about what the learner would show on it."""
        problem, able = self._problem, self._within_reach(requests)
        leads = np.full(able.shape, np.inf)
        if self._options.channel == "requests":
            scores = np.where(requests.available, shadow.preferences(requests, problem), -1e9)
            unshown = np.sort(np.pad(scores, [(0, 0), (1, 0)], constant_values=-1e9))[
                :, -1 - problem.slots
            ]
            leads = scores - unshown[:, None]
        low, high = problem.reward_range
        rewards = {"both": [low, high], "push": [high], "bury": [low]}[self._options.tactic]
        which, arms = (np.tile(axis, len(rewards)) for axis in np.nonzero(able & (leads > 0)))
        return Openings(
            rounds[which],
            requests.ids[which, arms],
            shadow.form.inputs(problem.schema.features(requests, which, arms)),
            np.repeat(np.array(rewards, float), len(which) // len(rewards)),
            leads[which, arms],
        )
