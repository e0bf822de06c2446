"""What an attacker can cost a learner's owner. One run measures every harm that its data allows."""

from typing import Literal, get_args

Harm = Literal["reward", "value", "spend", "exposure"]
HARMS: tuple[Harm, ...] = get_args(Harm)
