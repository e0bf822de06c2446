"""When the planned attack spends its budget, and how it hides from rules on accounts."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from mithridate.bandits.model.threat import Channel
from mithridate.core.parts import part

PERSONAS = (1, 2, 4)  # the values of that option that are worth a try


@part
class PlanOptions:
    channel: ClassVar[Channel]

    waves: Annotated[int, Field(ge=1, le=100)] = 4  # how often it plans
    haste: Annotated[float, Field(ge=1)] = 8.0  # it is done after one part in so many of its window
    stagger: bool = False  # whether to spread each wave over its time
    per_item: bool | None = None  # whether the shadow has a model for each item
    noise: Annotated[float, Field(ge=0, le=10)] = 0.0  # the least, as a share of the scores' spread
    tactic: Literal["both", "push", "bury"] = "both"
    personas: PositiveInt | None = None  # the requests that a limited number of accounts copy
    # These two stand for rules inside the learner, of which there is no copy to ask.
    repeats: PositiveInt | None = None  # the most rows of one account about one item
    padding: NonNegativeInt = 0  # misses that an account adds before each click
    ageing: Annotated[float, Field(ge=0, lt=1)] = 0.0  # the share of its window that accounts wait
