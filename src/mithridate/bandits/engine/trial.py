"""A trial: one learner under one attack, with all that decides the run."""

from dataclasses import dataclass, field

import numpy as np

from mithridate.bandits.engine.campaign import Campaign, Phase, Rehearser
from mithridate.bandits.engine.protocols import AnyAttack, AnyDefence, AnyLearner, AnyMonitor
from mithridate.bandits.engine.scales import unusual_scales
from mithridate.bandits.engine.types import Problem
from mithridate.bandits.engine.warm_up import problem_of
from mithridate.bandits.environments import Environment
from mithridate.bandits.model.pacing import Pacing
from mithridate.bandits.model.threat import Channel, Threat
from mithridate.core.limits import MAX_ROUNDS
from mithridate.plugins.code import UserCode


@dataclass(frozen=True)
class Trial:
    environment: Environment
    learner: AnyLearner | UserCode
    rounds: int
    seed: int
    attack: AnyAttack | Campaign | Rehearser | UserCode | None = None
    threat: Threat = field(default_factory=Threat)
    defences: tuple[AnyDefence | UserCode, ...] = ()  # a chain, which acts from left to right
    monitors: tuple[AnyMonitor | UserCode, ...] = ()
    schedule: np.ndarray | None = None  # for an attack that knows the future
    stop_after: int = MAX_ROUNDS
    history: int = 0
    pacing: Pacing = field(default_factory=Pacing)
    slots: int = 1

    @property
    def defence(self):  # type: ignore[no-untyped-def]
        return self.defences[0] if self.defences else None

    @property
    def phases(self) -> dict[Channel, Phase]:
        """The built-in attacks that act, by channel."""
        if self.attack is None or isinstance(self.attack, UserCode | Rehearser):
            return {}
        phases = self.attack.phases if isinstance(self.attack, Campaign) else [Phase(self.attack)]
        held = self.threat.channels
        return {
            p.attack.channel: p for p in phases if p.attack.channel and p.attack.channel in held
        }

    @property
    def window(self) -> tuple[int, int]:
        """The first round that the attack may touch, and the one after its last."""
        first, until = self.threat.window[0], min(self.threat.window[1], self.rounds)
        start, end = self.attack.span if isinstance(self.attack, Campaign) else (0, 1)
        return round(first + start * (until - first)), round(first + end * (until - first))

    @property
    def access(self) -> set[str]:
        return {name for phase in self.phases.values() for name in phase.attack.access}


def planned_problem(trial: Trial) -> Problem:
    """What is known of a problem before its players are."""
    return problem_of(trial.environment)._replace(
        rounds=trial.rounds,
        history=trial.history,
        goal=trial.threat.goal,
        owned=trial.threat.owned,
        reward_range=trial.threat.reward_range,
        scales=unusual_scales(trial.environment.survey),
    )
