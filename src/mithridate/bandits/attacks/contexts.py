"""The attacks on contexts, by name. Importing them imports JAX."""

from mithridate.bandits.attacks.advbandit.attack import AdvBandit
from mithridate.bandits.attacks.decoy import Decoy, Oracle, RehearsedDecoy, StealthyDecoy
from mithridate.bandits.attacks.inversion import Inversion
from mithridate.core.parts import with_options


def _baseline(timing: str, solver: str) -> AdvBandit:
    parts = {"timing": timing, "solver": solver, "tuner": "effect-only"}
    return with_options(AdvBandit(), parts, "a baseline")


PARTS = {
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
    "informed decoy": RehearsedDecoy(),
    "inversion": Inversion(),
}
