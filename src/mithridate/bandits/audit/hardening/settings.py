"""The settings of `harden`: those of one audit, and what to search."""

from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from mithridate.bandits.audit.hardening.ranges import Range, parse_range
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.experiments.settings import FIRST, Axis, Flag, parse_share
from mithridate.plugins.names import Named

_first = partial(Flag, group=FIRST)


def _reworded(name: str, flag: Flag) -> Any:
    """One of the audit's settings, with other words in the help."""
    field = AuditSettings.model_fields[name]
    checks = (one for one in field.metadata if not isinstance(one, Flag))
    return Annotated[field.annotation, *checks, flag]


_Learner: Any = _reworded("learner", _first("SPEC", "The learner as it is today.", "linucb", True))
_Defence: Any = _reworded(
    "defence", _first("SPEC[+SPEC]", "A defence to try beside the built-in ones.", repeats=True)
)


class HardenSettings(AuditSettings):
    learner: _Learner = [Named(None, "linucb")]
    defence: _Defence = []
    tune: Annotated[
        Axis[str],
        _first(
            "OPTION=LOW:HIGH|A,B,C",
            "An option of the learner to search.",
            "a built-in learner's exploration and forgetting",
            repeats=True,
        ),
    ] = []
    max_cost: Annotated[
        float,
        PlainValidator(partial(parse_share, "max-cost")),
        _first("1%", "The most of the reward that the fix may cost on clean traffic.", "1%"),
    ] = 0.01
    trials: Annotated[
        int, Field(ge=1, le=1_000), _first("N", "The most candidates to try.", "32", kind=int)
    ] = 32

    @model_validator(mode="after")
    def _has_one_start_and_one_threat(self) -> Self:
        axes = {"data": self.data, "learner": self.learner, "budget": self.budget}
        for name, values in (
            axes | {"rounds": self.rounds, "epsilon": self.epsilon.general}
        ).items():
            if values and len(values) > 1:
                raise ValueError(f"harden takes one value of {name}, and was given {len(values)}")
        names = [parse_range(text)[0] for text in self.tune]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"tune names the option {twice[0]!r} twice")
        return self

    @property
    def tuned(self) -> dict[str, Range]:
        return dict(map(parse_range, self.tune))
