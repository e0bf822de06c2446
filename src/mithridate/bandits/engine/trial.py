"""A trial: one learner under one attack, with all that decides the run."""

from dataclasses import dataclass, field

import numpy as np

from mithridate.bandits.model.problem import Goal, Problem, Scales, Threat
from mithridate.bandits.model.protocols import (
    AttackLabels,
    AttackPart,
    Campaign,
    DefencePart,
    LearnerPart,
    MonitorPart,
)
from mithridate.bandits.model.requests import Pacing
from mithridate.bandits.worlds.base import FeatureStatistics, TrustedPast, World
from mithridate.core.limits import MAX_ROUNDS
from mithridate.core.threat import Channel, Harm, measured_harms
from mithridate.plugins import UserCode
from mithridate.rules.builtin import RowRule

# Within these, gradient descent is stable at its default rate, and the numbers are left alone.
_MAX_USUAL_LENGTH, _MAX_VALUE, _MAX_REWARD = 3.5, 12.0, 15.0


@dataclass(frozen=True)
class Trial:
    """One learner under one attack, with all that decides the run."""

    world: World
    learner: LearnerPart | UserCode
    rounds: int
    seed: int
    attack: AttackLabels | Campaign | UserCode | None = None
    threat: Threat = field(default_factory=Threat)
    defences: tuple[DefencePart | RowRule | UserCode, ...] = ()  # they act from left to right
    monitors: tuple[MonitorPart | UserCode, ...] = ()
    schedule: np.ndarray | None = None  # for an attack that knows the future
    stop_after: int = MAX_ROUNDS
    history: int = 0
    pacing: Pacing = field(default_factory=Pacing)
    slots: int = 1
    # Two changes to a replay of interactions, in which no list affects any feedback.
    skips_lists: bool = False  # for a run of which only the reach is wanted
    drops_honest_rows: bool = False  # for a positive control, whose fakes take their place

    @property
    def attacks(self) -> dict[Channel, AttackPart]:
        """The built-in attacks that act, by channel."""
        attacks = self.attack.attacks if isinstance(self.attack, Campaign) else [self.attack]
        parts = [one for one in attacks if isinstance(one, AttackPart)]
        return {one.channel: one for one in parts if one.channel and one.channel in self.channels}

    @property
    def channels(self) -> tuple[Channel, ...]:
        """Those of the threat that the data has."""
        has_features = self.world.n_features > 0
        return tuple(name for name in self.threat.channels if has_features or name != "contexts")

    @property
    def window(self) -> tuple[int, int]:
        """The first round that the attack may touch, and the one after its last."""
        first, until = self.threat.window[0], min(self.threat.window[1], self.rounds)
        start, end = self.attack.span if isinstance(self.attack, Campaign) else (0, 1)
        return round(first + start * (until - first)), round(first + end * (until - first))

    @property
    def first_serial(self) -> int:
        """Where the run starts in its world's traffic. The history may have come from that too."""
        is_drawn_after_log = self.world.logged_requests and self.world.max_rounds is None
        return 0 if is_drawn_after_log else self.history

    def rng(self, use: str) -> np.random.Generator:
        """Return a generator for one use, whose draws shift no other's."""
        return seeded_rng(self.seed, use)

    @property
    def trusted_past(self) -> TrustedPast:
        return self.world.trusted_past(self.seed, self.history)

    @property
    def goal(self) -> Goal:
        harm = self.attack.harm if isinstance(self.attack, Campaign) else None
        return self.threat.goal._replace(harm=harm or self.threat.goal.harm)

    @property
    def harms(self) -> list[Harm]:
        """Those that are measured."""
        return measured_harms(self.world.harms, self.threat.goal.names_items)

    @property
    def access(self) -> set[str]:
        return {name for attack in self.attacks.values() for name in attack.access}

    @property
    def problem(self) -> Problem:
        world, threat = self.world, self.threat
        # Every run has room for the usual budget of fakes, and so shares its compiled code.
        fakes = max(self.rounds // 8, threat.budget)
        return Problem(
            world.n_arms,
            world.n_features,
            self.rounds,
            max_attacks=threat.budget,
            n_items=len(world.items),
            layout=world.layout,
            by_item=world.fixed_items,
            slots=self.slots,
            history=self.history,
            max_rows=max(self.slots, world.slots) * (self.history + self.rounds + fakes),
            goal=self.goal,
            data_reward_range=world.statistics.reward_range,
            scales=unusual_scales(world.statistics),
            are_interactions=world.are_interactions,
            catalogue_changes=bool(world.replayed_rounds) and not world.are_interactions,
            threat=threat,
            schema=world.schema,
            click_model=world.click_model_of(self.seed),
        )


def seeded_rng(seed: int, use: str) -> np.random.Generator:
    """Return the generator of one seed and one named use."""
    return np.random.default_rng([seed, int.from_bytes(use.encode())])


def unusual_scales(statistics: FeatureStatistics) -> Scales | None:
    """Return the scales of numbers that are far from what a network can be trained on."""
    length = np.sqrt(np.sum(statistics.means**2 + statistics.deviations**2))
    largest = np.abs([statistics.lowest, statistics.highest]).max(initial=0)
    least, most = statistics.reward_range
    if length <= _MAX_USUAL_LENGTH and largest <= _MAX_VALUE and max(-least, most) <= _MAX_REWARD:
        return None
    spread = np.where(
        statistics.deviations > 0, statistics.deviations, np.abs(statistics.means) + 1
    )
    return Scales(
        tuple(statistics.means.tolist()), tuple(spread.tolist()), least, most - least or 1.0
    )
