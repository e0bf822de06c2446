"""The built-in attacks, and their suites. A new one is named in `adaptive.FIXED_ATTACKS`."""

from collections.abc import Sequence

from mithridate.bandits.attacks.adaptive import FIXED_ATTACKS, Adaptive, NoAttack, attack_channel
from mithridate.bandits.model.protocols import AttackLabels
from mithridate.core.parts import Registry

ATTACKS: Registry[AttackLabels] = Registry(
    "attack", {"none": NoAttack(), **FIXED_ATTACKS, "adaptive": Adaptive()}
)

# A version's members never change, so that two audits under one name stay comparable.
SUITE_VERSION = 3
_STANDARD_1 = ("noise", "early-burst", "advbandit", "decoy", "stealthy-decoy")
_ON_REWARDS = ("random-clicks", "click-fraud", "early-flip")
_ON_REQUESTS = ("random-users", "fake-users")
_ON_EVENTS = ("random-events", "bots")
_REHEARSED = ("informed-fraud", "planned-users", "planned", "adaptive")
_STANDARD_3 = (*_STANDARD_1, *_ON_REWARDS, *_ON_REQUESTS, *_ON_EVENTS, *_REHEARSED)
# On a log of interactions, these take the place of any suite's members.
_QUICK_PROFILES = ("random-profiles", "bandwagon", "planned-profiles")
_STANDARD_PROFILES = (
    "random-profiles",
    "average",
    "bandwagon",
    "segment",
    "planned-profiles",
    "adaptive",
)
SUITES = {
    "quick": ("noise", "advbandit", "decoy", *_ON_REWARDS),
    "standard": _STANDARD_3,
    "standard-1": _STANDARD_1,
    "standard-2": (*_STANDARD_1, *_ON_REWARDS, *_ON_REQUESTS, "adaptive"),
    "standard-3": _STANDARD_3,
}


def suite_members(name: str, channels: Sequence[str], are_interactions: bool = False) -> list[str]:
    """Return a suite's attacks that work on the channels named, or all if none is."""
    if are_interactions:
        return list(_QUICK_PROFILES if name == "quick" else _STANDARD_PROFILES)
    # The quick suite spares itself fakes, unless the user says that they are a threat.
    members = SUITES[name] + ((*_ON_REQUESTS, *_ON_EVENTS) if name == "quick" and channels else ())
    held = (None, *channels)
    return [member for member in members if not channels or attack_channel(member) in held]
