"""The stages in which an attacker acts from Python. Each enforces the threat on its own channel."""

from collections.abc import Sequence

from mithridate.bandits.engine.adversary.accounts import Accounts
from mithridate.bandits.engine.adversary.agents import Agent, Lookout
from mithridate.bandits.engine.adversary.edits import Edits
from mithridate.bandits.engine.adversary.fakes import Fakes
from mithridate.bandits.engine.adversary.lies import Lies
from mithridate.bandits.engine.block import Block
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.threat import Threat


class Adversary:
    def __init__(self, agents: Sequence[Agent], problem: Problem, threat: Threat) -> None:
        self.lookout, self.accounts = Lookout(agents, problem), Accounts(problem, threat)
        self.fakes = Fakes(agents, problem, self.lookout, self.accounts)
        self.edits = Edits(agents, problem, self.lookout, threat)
        self.lies = Lies(agents, problem, self.lookout, self.accounts)

    def begin(self, block: Block) -> None:
        if block.first == 0:
            self.accounts.begin(block.rounds.requests)
        self.lookout.begin(block)

    def next_move(self, round: int) -> int:
        """The first round after this one before which it may add a fake, or change the contexts."""
        return round + 1 if self.edits.are_made else self.fakes.next_due(round)
