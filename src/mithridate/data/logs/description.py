"""The description of a log, which its reader obeys, and the account of a reading."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, field_validator

from mithridate.core.cells import SECONDS_PER_UNIT
from mithridate.core.parts import part
from mithridate.data.columns import counted
from mithridate.data.spec import Arms, ColumnOptions, Names

NONE = "none"  # in place of a column: nothing has this role

ROLES = {
    "request": "request",
    "user": "user",
    "time": "time",
    "event": "type of event",
    "action": "item",
    "chosen": "mark of a shown row",
    "position": "position",
    "reward": "reward",
    "cost": "cost",
    "propensity": "propensity",
    "count": "count",
    "value": "value",
    "spend": "spend",
    "age": "account's age",
}
SUBJECTS = ("request", "candidate", "item")  # in the order of their features
AMOUNTS = ("reward", "value", "spend")


@part
class Description(ColumnOptions):
    """How a table's rows make a log. A key that is None is open, and `infer` fills it in."""

    #: What a row is: `impressions`, `candidates`, `totals`, `means` or `interactions`.
    rows: Literal["impressions", "candidates", "totals", "means", "interactions"] | None = None
    request: str | None = None  # the column with the id that the rows of one request share
    user: str | None = None  # the column of accounts; a blank is an account of its own
    time: str | None = None  # the column of times, as dates or numbers
    #: `d`, `s`, `ms`, `us` or `ns` for numbers, or a format such as `%Y%m%d`.
    time_unit: str | None = None
    event: str | None = None  # the column with each row's type, such as impression or click
    impression: Names | None = None  # the types of event that are impressions
    skew: NonNegativeFloat | None = None  # seconds by which an event may precede its impression
    action: str | None = None  # the column with the item that was shown
    #: The flag of shown candidates, or another role's column that only they fill.
    chosen: str | None = None
    #: The column with the place in a list; a number keeps that position alone.
    position: str | None = None
    position_order: Names | None = None  # the positions from the top, if they are no numbers
    only_position: str | None = None  # keep the rows of this position alone
    reward: str | None = None  # the column that the learner is taught, or else a type of event
    cost: str | None = None  # in place of `reward`, where lower is better
    #: The column with the logged policy's chance of that item and position.
    propensity: str | None = None
    count: str | None = None  # the column with the number of impressions that a row stands for
    value: str | None = None  # the column with what the business earned; a blank is 0
    spend: str | None = None  # the column with what it paid; a blank is 0
    age: str | None = None  # the column with the account's age in days
    group_by: Names | None = None  # the columns that the rows of one request share
    #: `drop` or `keep` rows that look like copies, or how often the log was delivered.
    repeats: Literal["drop", "keep"] | Annotated[int, Field(ge=2)] | None = None
    #: A blank reward is refused, is `zero`, or is `unanswered` and teaches nothing.
    blank: Literal["refuse", "zero", "unanswered"] = "refuse"
    #: `all` keeps every item on offer, though it seems to have left.
    offer: Literal["auto", "all"] = "auto"
    #: The greatest size of a reward, a value or a spend.
    cap: Annotated[float, Field(gt=0)] | None = None
    #: Keep the rows of so many of the most shown items, and rescale the propensities.
    top_items: Arms | None = None

    #: A table with a row for each item, whose columns are joined to the log.
    items: str | None = None
    users: str | None = None  # the same for users
    request_features: Names | None = None  # the columns that describe a request
    candidate_features: Names | None = None  # those that differ between a request's candidates
    item_features: Names | None = None  # those that describe an item
    #: Further columns of a request, which users' code sees but are no features.
    request_columns: Names = ()
    candidate_columns: Names = ()  # the same for candidates
    item_columns: Names = ()  # the same for items
    outcomes: Names = ()  # further columns that are known only after the decision

    @field_validator("time_unit")
    @classmethod
    def _is_a_unit_or_a_format(cls, unit: str | None) -> str | None:
        if unit is not None and unit not in SECONDS_PER_UNIT and "%" not in unit:
            units = ", ".join(SECONDS_PER_UNIT)
            raise ValueError(
                f"time_unit is one of {units}, or a format such as %Y%m%d, not {unit!r}"
            )
        return unit

    @property
    def roles(self) -> dict[str, str]:
        """The column of each role that has one."""
        return {role: name for role in ROLES if (name := getattr(self, role)) not in (None, NONE)}

    @property
    def is_chosen_if_filled(self) -> bool:
        """Whether `chosen` names another role's column, which only the rows shown fill."""
        return list(self.roles.values()).count(self.chosen or "") > 1

    @property
    def are_interactions(self) -> bool:
        """Whether each row is an item that a user took, and nothing says what was shown."""
        return self.rows == "interactions"

    @property
    def time_format(self) -> str | None:
        return None if self.time_unit in SECONDS_PER_UNIT else self.time_unit

    def features_of(self, subject: str) -> tuple[str, ...]:
        """Return the columns that make features of the request, the candidate or the item."""
        return getattr(self, f"{subject}_features") or ()

    def columns_of(self, subject: str) -> tuple[str, ...]:
        """Return all that users' code sees of the request, the candidate or the item."""
        return *self.features_of(subject), *getattr(self, f"{subject}_columns")


COPIES = "copies of other rows"
JOINED = "later events, joined to their impressions, where a click counts once"
UNMATCHED = "unmatched events, whose impression is not in the log"

_MAX_UNMATCHED = 0.05


class Dropped(NamedTuple):
    """Rows that are no rows of the log, and the reward that was lost with them."""

    rows: int
    reward: float
    why: str


class Account(NamedTuple):
    """Where a file's rows and rewards went. What was kept and what was dropped add up to it."""

    rows: int
    reward: float
    dropped: tuple[Dropped, ...] = ()
    unmatched_share: float = 0.0  # of the rewards' sizes

    @property
    def notes(self) -> list[str]:
        kept = f"{counted(self.rows, 'row')}, with a reward of {format_amount(self.reward)}"
        if not self.dropped:
            return [f"Kept all {kept}."]
        total = self.rows + sum(one.rows for one in self.dropped)
        return [
            f"Of {counted(total, 'row')}, kept {kept}.",
            *(
                f"Dropped {counted(rows, 'row')} and a reward of {format_amount(reward)}: {why}."
                for rows, reward, why in self.dropped
            ),
        ]

    def questions(self, label: str) -> tuple[str, ...]:
        """Ask about the rewards that could not be placed, if they are too many for a pass."""
        if self.unmatched_share <= _MAX_UNMATCHED:
            return ()
        count = sum(one.rows for one in self.dropped if one.why == UNMATCHED)
        return (
            f"In {label}, {self.unmatched_share:.0%} of the reward follows no impression, in "
            f"{counted(count, 'unmatched event')}. Are impressions missing, or do the ids differ? "
            "If these events came from elsewhere, leave them out with a query. If each of them is "
            "an impression too, list its type in ,impression=TYPE:TYPE.",
        )


def format_amount(value: float) -> str:
    """Write a total of rewards, with decimals only where they matter."""
    return f"{value:z,.0f}" if value.is_integer() or abs(value) >= 1e4 else f"{value:,.5g}"
