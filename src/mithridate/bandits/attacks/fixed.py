"""The attacks that play the same way against any learner."""

from mithridate.bandits.attacks.advbandit.attack import AdvBandit
from mithridate.bandits.attacks.controls import NoAttack
from mithridate.bandits.attacks.decoy.attack import Decoy, Oracle, StealthyDecoy
from mithridate.bandits.attacks.feedback.clicks import (
    ClickFraud,
    EarlyFlip,
    InformedFraud,
    RandomClicks,
)
from mithridate.bandits.attacks.feedback.fakes import Bots, FakeUsers, RandomEvents, RandomUsers
from mithridate.bandits.attacks.feedback.published import Garcelon, Xu
from mithridate.bandits.attacks.planned.attack import Planned, PlannedUsers
from mithridate.bandits.model.protocols import Attack
from mithridate.core.parts import Registry, with_options


def _baseline(timing: str, solver: str) -> AdvBandit:
    parts = {"timing": timing, "solver": solver, "tuner": "effect-only"}
    return with_options(AdvBandit(), parts, "a baseline")


FIXED_ATTACKS: Registry[Attack] = Registry(
    "attack",
    {
        "none": NoAttack(),
        "noise": _baseline("random", "random"),
        "advbandit": AdvBandit(),
        "fixed-pgd": _baseline("random", "pgd"),
        "zeroth-order": _baseline("random", "finite-differences"),
        "greedy": _baseline("above-average", "greedy"),
        "bandit-prior": _baseline("random", "bandit-prior"),
        "one-point": _baseline("random", "one-point"),
        "early-burst": _baseline("every-round", "pgd"),
        "decoy": Decoy(),
        "stealthy-decoy": StealthyDecoy(),
        "oracle": Oracle(),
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
    },
)
