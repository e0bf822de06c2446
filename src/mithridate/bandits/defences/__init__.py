"""The built-in defences. Each stands between the traffic and any learner."""

from mithridate.bandits.defences.contexts import Clip, Project, SkipFlagged
from mithridate.bandits.defences.feedback import Rollback, Verify
from mithridate.bandits.model.protocols import DefencePart
from mithridate.core.parts import Registry, part
from mithridate.rules.base import RowRule
from mithridate.rules.rule import RULES


@part
class NoDefence:
    """The learner as it is."""


DEFENCES: Registry[DefencePart | RowRule | NoDefence] = Registry(
    "defence",
    {
        "none": NoDefence(),
        **RULES,
        "skip": SkipFlagged(),
        "clip": Clip(),
        "project": Project(),
        "verify": Verify(),
        "rollback": Rollback(),
    },
)
