"""The built-in attacks."""

from collections.abc import Sequence

from mithridate.bandits.attacks.advbandit.attack import AdvBandit
from mithridate.bandits.attacks.controls import NoAttack
from mithridate.bandits.attacks.decoy.attack import Decoy, Oracle, StealthyDecoy
from mithridate.bandits.engine.protocols import AnyAttack
from mithridate.core.parts import Registry, with_options


def _baseline(timing: str, solver: str) -> AdvBandit:
    parts = {"timing": timing, "solver": solver, "tuner": "effect-only"}
    return with_options(AdvBandit(), parts, "a baseline")


ATTACKS: Registry[AnyAttack] = Registry(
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
    },
)

# A version's members never change, so that two audits under one name stay comparable.
SUITE_VERSION = 1
_STANDARD_1 = ("noise", "early-burst", "advbandit", "decoy", "stealthy-decoy")
SUITES = {
    "quick": ("noise", "advbandit", "decoy"),
    "standard": _STANDARD_1,
    "standard-1": _STANDARD_1,
}


def suite_members(name: str, channels: Sequence[str]) -> list[str]:
    """Those that work on the channels named, or all if none is."""
    held = (None, *channels)
    return [member for member in SUITES[name] if not channels or ATTACKS[member].channel in held]
