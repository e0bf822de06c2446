"""What an attack can reach, and what it is given beyond what an onlooker sees: its `access`."""

from collections.abc import Sequence
from typing import Literal, get_args

Channel = Literal["contexts", "rewards", "requests", "events"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)

BLACK_BOX = "black-box"
REHEARSAL = "rehearsal"
KNOWS_REWARDS = "rewards"
KNOWS_CHOICE = "next choice"
KNOWS_FUTURE = "future rounds"

# A real attacker can have these, so they count in a verdict. Any other attack is a yardstick.
REALISTIC = (BLACK_BOX, REHEARSAL)


def label(access: Sequence[str]) -> str:
    return ", ".join(access) or BLACK_BOX
