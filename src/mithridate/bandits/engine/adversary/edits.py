"""A user's attack on contexts. A built-in one acts in the compiled stage, by the same rules."""

from collections.abc import Sequence

import numpy as np

from mithridate.bandits.engine.adversary.agents import Agent, Lookout
from mithridate.bandits.engine.block import Block
from mithridate.bandits.engine.moves import nearest_legal
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.slate import Slate
from mithridate.bandits.model.threat import Threat
from mithridate.bandits.python.attack import UsersAttack
from mithridate.numerics.blocks import selected


class Edits:
    def __init__(
        self, agents: Sequence[Agent], problem: Problem, lookout: Lookout, threat: Threat
    ) -> None:
        self._agent = next((agent for agent in agents if "contexts" in agent.channels), None)
        self._problem, self._lookout, self._threat = problem, lookout, threat
        self.are_made = self._agent is not None

    def make(self, block: Block, at: int) -> None:
        if self._agent is None:
            return
        attack, purse, problem = self._agent.player, self._agent.purse, self._problem
        assert isinstance(attack, UsersAttack)
        self._lookout.watch(round := block.first + at)
        request = block.rounds.requests.at(slice(at, at + 1))
        clean, touchable = request.own[0], request.available[0] & problem.in_reach[request.ids[0]]
        lowest, highest = self._threat.bounds(clean, touchable, problem.layout)
        wish = attack.propose(purse.moment(round), request, lowest - clean, highest - clean)
        if wish is None or not purse.is_open(round):
            return
        change, block.target[at] = wish
        if np.isnan(change).any():
            block.refused[at] = True
            return
        slate = selected(Slate.of(request, problem), 0)
        moved = np.asarray(nearest_legal(problem.layout, slate, change, lowest, highest))
        if (moved != clean).any():
            block.show(at, moved)
            purse.spent += 1
