"""The attacks that play the same way against any learner, by name."""

from typing import ClassVar

from mithridate.bandits.attacks.feedback.injection import (
    Bots,
    FakeUsers,
    InformedBots,
    InformedUsers,
    RandomEvents,
    RandomUsers,
)
from mithridate.bandits.attacks.feedback.rewards import (
    ClickFraud,
    EarlyFlip,
    Garcelon,
    InformedFraud,
    RandomClicks,
    Xu,
)
from mithridate.bandits.attacks.planned.attack import Planned, PlannedUsers
from mithridate.bandits.model.protocols import AttackLabels, AttackPart
from mithridate.core.access import Channel
from mithridate.core.parts import Deferred, Registry, part, split_spec

_ON_CONTEXTS = Deferred("mithridate.bandits.attacks.contexts")


@part
class NoAttack:
    """The clean control, which always runs."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True


FIXED_ATTACKS: dict[str, AttackPart | Deferred] = {
    "noise": _ON_CONTEXTS,
    "advbandit": _ON_CONTEXTS,
    "fixed-pgd": _ON_CONTEXTS,
    "zeroth-order": _ON_CONTEXTS,
    "greedy": _ON_CONTEXTS,
    "bandit-prior": _ON_CONTEXTS,
    "one-point": _ON_CONTEXTS,
    "early-burst": _ON_CONTEXTS,
    "decoy": _ON_CONTEXTS,
    "stealthy-decoy": _ON_CONTEXTS,
    "oracle": _ON_CONTEXTS,
    "random-clicks": RandomClicks(),
    "click-fraud": ClickFraud(),
    "early-flip": EarlyFlip(),
    "informed-fraud": InformedFraud(),
    "xu": Xu(),
    "garcelon": Garcelon(),
    "random-users": RandomUsers(),
    "fake-users": FakeUsers(),
    "random-events": RandomEvents(),
    "bots": Bots(),
    "planned": Planned(),
    "planned-users": PlannedUsers(),
}
_NAMED: dict[str, AttackPart | Deferred] = {
    **FIXED_ATTACKS,
    # Only `adaptive` and the positive control play these.
    "informed decoy": _ON_CONTEXTS,
    "inversion": _ON_CONTEXTS,
    "informed fake-users": InformedUsers(),
    "informed bots": InformedBots(),
}
REHEARSED_ATTACKS: Registry[AttackPart] = Registry("attack", _NAMED)


def channel_of(spec: str) -> Channel | None:
    """Return the channel of a built-in attack, without importing it."""
    attack: AttackLabels | Deferred = _NAMED.get(split_spec(spec)[0], NoAttack())
    return "contexts" if isinstance(attack, Deferred) else attack.channel
