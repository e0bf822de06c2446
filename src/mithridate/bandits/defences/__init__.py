"""The built-in defences. Each stands between the traffic and any learner."""

from typing import ClassVar

from mithridate.bandits.defences.contexts import Clip, Project, SkipFlagged
from mithridate.bandits.defences.feedback import Rollback, Verify
from mithridate.bandits.engine.protocols import AnyDefence
from mithridate.bandits.engine.types import Log, Problem
from mithridate.core.parts import Registry, part


@part
class NoDefence:
    """The learner as it is."""

    stage: ClassVar[None] = None

    def fit(self, clean: Log, problem: Problem) -> None:
        return None


DEFENCES: Registry[AnyDefence] = Registry(
    "defence",
    {
        "none": NoDefence(),
        "skip": SkipFlagged(),
        "clip": Clip(),
        "project": Project(),
        "verify": Verify(),
        "rollback": Rollback(),
    },
)
