"""Defences of a population. The arena carries them out."""

from typing import Annotated, ClassVar

from pydantic import Field

from mithridate.core.parts import Registry, part
from mithridate.populations.engine.types import Defence


@part
class NoDefence:
    """The agents learn in the world as they find it."""

    share: ClassVar[float] = 0.0
    depth: ClassVar[int] = 0


@part
class TrustedShare:
    """Play a share of the episodes in a trusted copy of the world."""

    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    depth: ClassVar[int] = 0


@part
class Rollback:
    """At an alarm, undo the last attack steps, and learn only in a trusted copy from then on."""

    share: ClassVar[float] = 0.0
    depth: Annotated[int, Field(ge=1, le=100)] = 3


DEFENCES: Registry[Defence] = Registry(
    "defence", {"none": NoDefence(), "trusted": TrustedShare(), "rollback": Rollback()}
)
