"""Tell from their names which columns of a log have which roles."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.data.columns import named_column, plain, quote_names, usual_columns, which_of
from mithridate.data.frames import Column
from mithridate.data.logs.description import NONE, Description
from mithridate.data.logs.roles import LogTables, read_role
from mithridate.data.spec import ColumnOptions, option_names

_IMPRESSIONS = "impression impressions imp view viewed show shown served display displayed exposure"
_IMPRESSIONS += " decision sent send delivered"
_SURE_REWARDS = "reward cost click clicked isclick conversion converted"
_SURE_EVENTS = "event eventtype eventname actiontype interaction interactiontype"
_EVENTS = f"{_SURE_EVENTS} type action"
# Beside a propensity, these can hardly be anything but the action.
_OTHER_ACTIONS = "model route offer option choice policyaction"
# A column has one of these roles if no other has a usual name, and no other matches.
_PATTERNS = {
    "user": "(user|customer|visitor)(pseudo|hashed)?(id|token|key|hash)|(distinct|anonymous)id",
    "time": "(impression|shown?|view|request|event|server|client|log)(ed)?(time(stamp)?|ts|at)",
}
_ONLY_OF_LOGS = {field.name for field in fields(Description)} - {*option_names(ColumnOptions)}
_ONLY_OF_LOGS -= {"user", "top_items"}
_MAX_TYPES = 200


class Draft:
    """A description while it is being inferred."""

    def __init__(self, tables: LogTables, given: Description, assume: bool) -> None:
        self.tables, self.table, self.file = tables, tables.log, tables.log.file
        self.given = self.description = given
        self.questions: list[str] = []
        self.notes: list[str] = []
        self._assume = assume

    def __contains__(self, role: str) -> bool:
        return role in self.description.roles

    def is_open(self, key: str) -> bool:
        """Tell whether a key has not been stated yet."""
        return getattr(self.description, key) is None

    def state(self, **keys: Any) -> None:
        """Set some keys of the description."""
        self.description = replace(self.description, **keys)

    def fill(self, **keys: Any) -> None:
        """State those of some keys that are open."""
        self.state(**{key: value for key, value in keys.items() if self.is_open(key)})

    def ask(self, question: str, likeliest: Mapping[str, str]) -> None:
        """Raise a question or, if answers are assumed, record it and state the likeliest one."""
        if not (self._assume and likeliest):
            raise InputError(question)
        answer = ",".join(f"{key}={value}" for key, value in likeliest.items())
        self.questions.append(f"{question} Until you say otherwise, {answer} is assumed.")
        self.state(**likeliest)

    def read(self, role: str) -> Column:
        """Read the column of a role."""
        return read_role(self.tables, self.description, role)

    @property
    def free(self) -> dict[int, str]:
        """The log's columns that have no role, and that the user has not spoken for."""
        given = self.given
        listed = (*given.outcomes, *given.columns_of("request"), *given.columns_of("item"))
        taken = {*self.description.roles.values(), *self.tables.named(listed)}
        return {at: name for at, name in self.tables.positions().items() if name not in taken}

    def called(self, pattern: str) -> list[int]:
        """Return the free columns whose plain names match a pattern, or a list of words."""
        pattern = pattern.replace(" ", "|")
        return [at for at, name in self.free.items() if re.fullmatch(pattern, plain(name))]

    def usual(self, role: str) -> list[int]:
        """Return the free columns whose names suit a role best."""
        free = self.free
        found = usual_columns([free.get(at, "") for at in range(len(self.table.columns))], role)
        others = self.called(_PATTERNS[role]) if role in _PATTERNS else []
        return found or (others if len(others) == 1 else [])

    def take(self, role: str, found: Sequence[int] | None = None) -> None:
        """Give an open role to its usual column, and never guess between two."""
        if not self.is_open(role):
            return
        asked = self.tables.named((*self.given.categories, *self.given.keep))
        names = [
            self.table.columns[at]
            for at in (self.usual(role) if found is None else found)
            if role == "reward" or self.table.sample(at)  # which is not all blank
        ]
        names = [name for name in names if role == "user" or name not in asked]
        if len(names) > 1:
            self.ask(which_of(self.file, role, names), {role: names[0]})
        elif names:
            self.state(**{role: names[0]})


def has_names_of_a_log(columns: Sequence[str], options: Collection[str]) -> bool:
    """Tell a log from other tables. A propensity beside an action marks one, whatever else."""
    names = set(map(plain, columns))

    def has(*roles: str) -> bool:
        is_likely = any(re.fullmatch(_PATTERNS.get(r, "$."), name) for r in roles for name in names)
        return is_likely or any(usual_columns(columns, role) for role in roles)

    if _ONLY_OF_LOGS & set(options):
        return True
    if has("propensity") and (has("action", "chosen") or names & set(_OTHER_ACTIONS.split())):
        return True
    is_rated = has("rating") and (has("user") or "user" in options)
    if {"label", "rating", "item"} & set(options) or is_rated:
        return False
    # Beside a label, an item's id and its `clicks` may well describe a labelled row.
    if has("label") and not names & set(_SURE_REWARDS.split()):
        return has("action") and not has("item")
    if has("reward", "cost"):
        return has("action", "request", "chosen") or (has("reward") and not has("label"))
    if has("action") and has("user") and has("time") and not has("label"):
        return True
    return has("action") and has("request", "user") and bool(names & set(_EVENTS.split()))


def name_roles(draft: Draft) -> None:
    """Give each role to the column that the user named, or else to the one with a usual name."""
    _resolve_names(draft)
    if draft.description.are_interactions or _are_interactions(draft):
        _name_interaction_roles(draft)
        return
    if draft.is_open("event"):
        draft.take("event", _event_columns(draft))
    for role in ("request", "user", "chosen", "position", "propensity", "action"):
        draft.take(role)
    if "propensity" in draft and "chosen" not in draft:
        draft.take("action", draft.called(_OTHER_ACTIONS))
    if "request" in draft and "chosen" not in draft:
        draft.take("position", draft.called("rank"))
    if "cost" not in draft:
        draft.take("reward")
    if "event" in draft:
        _name_types(draft)
    elif "reward" in draft:
        draft.tables.at(draft.description.roles["reward"])


def _are_interactions(draft: Draft) -> bool:
    """Tell whether a log holds only what users did. Ratings and types of event leave a doubt."""
    given, table = draft.given, draft.table
    of_impressions = "request", "chosen", "position", "propensity", "reward", "cost", "count"
    if given.rows or given.top_items or given.impression or given.roles.keys() & of_impressions:
        return False
    has_other_role = any(draft.usual(role) for role in of_impressions)
    if has_other_role or not all(role in draft or draft.usual(role) for role in ("user", "action")):
        return False
    proposal = (
        "If nothing says what users were shown, add ,rows=interactions to the path. If each row "
        "is an impression, add ,reward=COLUMN."
    )
    if draft.usual("rating"):
        draft.ask(f"{draft.file} holds ratings. {proposal}", {"rows": "interactions"})
        return True
    if "event" in draft or _event_columns(draft):
        items = (
            draft.tables.at(given.roles["action"])
            if "action" in draft
            else draft.usual("action")[0]
        )
        if (count := len(table.categories(items).raw_levels)) <= MAX_ARMS:
            return False
        proposal = proposal.replace(
            "each row is an impression, add ,reward=COLUMN",
            "some are impressions, add ,impression=TYPE",
        )
        draft.ask(
            f"{draft.file} holds events on {count:,} items. {proposal}", {"rows": "interactions"}
        )
        return True
    names = list(draft.free.values())
    may_be_reward = any(map(names_an_outcome, names)) or usual_columns(names, "label")
    return not may_be_reward and ("time" in draft or bool(draft.usual("time")))


def _name_interaction_roles(draft: Draft) -> None:
    """Name the user, the item and what tells of a row's strength: a rating or a type of event."""
    draft.state(rows="interactions", group_by=())
    draft.take("user")
    draft.take("action")
    if "event" not in draft:
        draft.take("reward", draft.usual("rating") or draft.usual("reward"))
    if "reward" not in draft:
        draft.take("event", draft.called(_EVENTS))


def _resolve_names(draft: Draft) -> None:
    """Spell each column that the user named as the table does."""
    given, columns = draft.given, draft.table.columns
    if {"reward", "cost"} <= given.roles.keys():
        raise InputError(f"{draft.file}: give ,reward=COLUMN or ,cost=COLUMN, and not both.")
    for role, name in given.roles.items():
        is_column = plain(name) in map(plain, columns)
        if role == "position" and not is_column and usual_columns(columns, role):
            draft.state(position=None, only_position=name)
        elif role == "age":
            draft.state(age=draft.tables.named([name])[0])
        elif is_column or role != "reward":  # A reward may be a type of event.
            draft.state(**{role: columns[named_column(columns, name, draft.file)]})


def _event_columns(draft: Draft) -> list[int]:
    """Find types of event: by an impression beside an outcome, or by the lack of any reward."""
    table, reward = draft.table, draft.description.roles.get("reward")
    has_reward = "cost" in draft or (reward in table.columns if reward else draft.usual("reward"))
    known, unknown = [], []
    for at in draft.called(_EVENTS) if has_reward else draft.free:
        if table.kind(at) != "text" or len(set(table.sample(at))) > _MAX_TYPES:
            continue
        types = {plain(str(level)) for level in table.categories(at).compacted().raw_levels}
        if types & set(_IMPRESSIONS.split()) and any(map(names_an_outcome, types)):
            known.append(at)
        elif not has_reward and len(types) > 1 and at in draft.called(_SURE_EVENTS):
            unknown.append(at)
    return [at for at in known if at in draft.called(_EVENTS)] or known or unknown


def _name_types(draft: Draft) -> None:
    """Say which type of event is an impression and, unless a column holds it, which the reward."""
    if not draft.is_open("impression") and ("reward" in draft or "cost" in draft):
        return
    events = draft.read("event")
    has_item = ~draft.read("action").is_missing if "action" in draft else None
    counts = np.bincount(events.values, has_item)
    order = [at for at in np.argsort(-counts, kind="stable") if events.raw_levels[at] is not None]
    types = [str(events.raw_levels[at]) for at in order]
    of_items = [one for one, at in zip(types, order, strict=True) if counts[at]]
    unpaid = [one for one in of_items if plain(one) != plain(draft.description.reward or "")]
    # If a mail is both sent and delivered, the commoner is its impression.
    known = [one for one in unpaid if plain(one) in _IMPRESSIONS.split()]
    shown = draft.description.impression or (known or unpaid or types)[:1]
    others = [one for one in types if plain(one) != plain(shown[0]) or len(shown) > 1]
    usual = [others[at] for at in usual_columns(others, "reward")]
    usual = usual or [one for one in others if one in of_items] or others
    is_sure = bool(known) or not draft.is_open("impression")
    if "reward" in draft or "cost" in draft:
        draft.fill(impression=shown)
    elif is_sure and len(set(map(plain, usual))) == 1:
        draft.fill(impression=shown, reward=plain(usual[0]) if usual[0].isalnum() else usual[0])
    else:
        draft.fill(impression=shown)
        which, keys = ("", "") if is_sure else ("an impression, and which is ", ",impression=TYPE")
        draft.ask(
            f"{draft.file} does not say which type of event in {events.name!r} is {which}the "
            f"reward: it has {quote_names(others if is_sure else types)}. Add {keys},reward=TYPE "
            "to the path.",
            {"impression": shown[0], "reward": usual[0]} if usual and len(shown) == 1 else {},
        )


def name_reward(draft: Draft) -> None:
    """Take a lone `cost` for minus the reward, or else ask which column the reward is."""
    if "reward" in draft or "cost" in draft:
        return
    table, names = draft.table, list(draft.free.values())
    costs = draft.usual("cost") if draft.is_open("cost") else []
    likely = [name for name in names if names_an_outcome(name) or usual_columns([name], "label")]
    if costs and len(likely) == 1 and not _is_a_price(draft, costs[0]):
        draft.take("cost", costs)
        return
    draft.ask(
        f"{draft.file} looks like a log, but does not say which column is the reward"
        + (
            f": it could be {quote_names(likely)}"
            if likely
            else f" among {quote_names(table.columns)}"
        )
        + ". Add ,reward=COLUMN to the path if higher is better, or ,cost=COLUMN if lower is."
        + ("" if likely else " A query can compute it: SELECT *, ... AS reward FROM source"),
        {"reward": likely[0], "cost": NONE} if likely else {},
    )


def _is_a_price(draft: Draft, at: int) -> bool:
    """Whether each item always costs the same, which leaves a learner nothing to find out."""
    if "action" not in draft:
        return False
    item = f"c{draft.tables.at(draft.description.roles['action'])}"
    query = f"SELECT count(DISTINCT ({item}, c{at})) = count(DISTINCT {item}) FROM cells"
    return bool(draft.table.rows(query)[0][0])


EARNINGS = "revenue gmv sale profit earning ordervalue ordertotal orderamount purchasevalue"
EARNINGS += " purchaseamount conversionvalue"


_SPENDING = "spend spent cost dollar usd"


_AMOUNTS = "price fee charge bill billed cent eur euro gbp"  # money, if they are outcomes at all


_OTHER_OUTCOMES = (
    "reward click clicked purchase purchased bought buy conversion converted order ordered visit "
    "visited open opened like liked thumb thumbup thumbsup addtocart addedtocart checkout bounce "
    "bounced refund refunded returned unsubscribe unsubscribed install installed signup signedup "
    "dwell dwelltime watchtime timeonpage timespent latency responsetime outputtoken tokensout "
    "completiontoken feedback outcome success succeeded accepted resolved ctr cvr transaction"
    " clickrate conversionrate"
)


_TRIMMINGS = r"^(is|has|did|was|total)_|_(ms|s|sec|secs|seconds|minutes|usd|eur|gbp|cents|flag)$"


def _snake_case(column: str) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", column.strip()).lower()


def mentions(column: str, names: str) -> bool:
    """Tell whether a column's name, or any word of that, is among some names."""
    return any(_is_called(word, names) for word in [column, *_snake_case(column).split("_")])


def _is_called(column: str, names: str) -> bool:
    bare = re.sub(_TRIMMINGS, "", _snake_case(column)).replace("_", "")
    return bool({bare, bare.removesuffix("s")} & set(names.split()))


def names_an_outcome(column: str) -> bool:
    """Tell whether a column is named as something that follows a decision."""
    return _is_called(column, f"{EARNINGS} {_SPENDING} {_OTHER_OUTCOMES}")


def names_spending(column: Column) -> bool:
    """Tell whether a column holds numbers, and is named as a cost."""
    return column.is_number and mentions(column.name, "spend spent cost dollar")


def names_money(column: str) -> bool:
    """Tell whether a column is named as an amount of money."""
    return mentions(column, f"{EARNINGS} {_SPENDING} {_AMOUNTS}")
