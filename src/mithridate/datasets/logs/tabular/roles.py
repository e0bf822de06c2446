"""Tell a log from other tables, and find which column plays which part in it."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from mithridate.core.errors import InputError
from mithridate.core.limits import MAX_ARMS
from mithridate.datasets.columns import Question, listing, plain, usual_columns, which_of
from mithridate.datasets.logs.tabular.outcomes import names_an_outcome
from mithridate.datasets.options import TableLogOptions
from mithridate.datasets.tables.reader import TableReader

Roles = dict[str, int]  # each part's column, by its place

ROLES = ["request", "user", "time", "event", "action", "chosen", "position", "reward", "cost"]
ROLES += ["propensity", "count", "value", "spend"]
SHOWINGS = "impression impressions imp view viewed show shown served display displayed exposure"
SHOWINGS += " decision sent send delivered"

_SURE_REWARDS = "reward cost click clicked isclick conversion converted"
_ONLY_OF_LOGS = {*ROLES, "items", "users", "outcomes", "blank", "age"} - {"user"}
_EVENT_NAMES = "event eventtype eventname type action actiontype interaction interactiontype"
# Beside a propensity, these can hardly be anything but the action.
_OTHER_ACTIONS = "model route offer option choice policyaction"


def looks_like_log(columns: Sequence[str], options: Collection[str]) -> bool:
    """A propensity beside an action marks a log, whatever else the user named."""

    def has(*roles: str) -> bool:
        return any(usual_columns(columns, role) for role in roles)

    names = set(map(plain, columns))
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
        return has("action", "request", "chosen")
    return has("action") and has("request", "user") and bool(names & set(_EVENT_NAMES.split()))


class _Finder:
    def __init__(self, table: TableReader, options: TableLogOptions) -> None:
        self.table, self.options = table, options
        self.said: dict[str, str | None] = {role: getattr(options, role) for role in ROLES}
        if only_position(table, options) is not None:
            self.said["position"] = None
        if options.reward and self._lacks(options.reward):
            self.said["reward"] = None  # It may name a type of event.
        named = {role: name for role, name in self.said.items() if name not in (None, "none")}
        self.roles: Roles = {role: table.named(str(name)).pop() for role, name in named.items()}
        if ignored := [
            role for role, at in self.roles.items() if at in table.named(*options.ignore)
        ]:
            raise InputError(f"{table.file}: the {ignored[0]}'s column cannot also be ignored.")
        self._spoken_for = table.named(*options.ignore, *options.outcomes)
        self._features = table.named(*options.categories, *options.keep)

    def _lacks(self, name: str) -> bool:
        return plain(name) not in map(plain, self.table.columns)

    @property
    def free(self) -> list[str]:
        """The columns' names, with blanks for those that are taken."""
        taken = {*self.roles.values(), *self._spoken_for}
        return ["" if at in taken else name for at, name in enumerate(self.table.columns)]

    def called(self, names: str) -> list[int]:
        return [at for at, name in enumerate(self.free) if plain(name) in names.split()]

    def take(self, role: str, found: Sequence[int] | None = None) -> None:
        """Give a role that the user left open to its usual column, and never guess between two."""
        if role in self.roles or self.said[role]:
            return
        found = usual_columns(self.free, role) if found is None else found
        found = [at for at in found if at not in self._features or role == "user"]
        found = [at for at in found if role == "reward" or self.table.sample(at)]  # not all blank
        if len(found) > 1:
            raise which_of(self.table.file, role, [self.table.columns[at] for at in found])
        if found:
            self.roles[role] = found[0]

    def values(self, at: int) -> list[str]:
        levels = self.table.categories(at).levels
        return [] if levels is None else [str(level) for level in levels[: MAX_ARMS + 1]]


def only_position(table: TableReader, options: TableLogOptions) -> str | None:
    """The option `position` names a column, or else the one position that is to be kept."""
    if options.position in (None, "none") or not usual_columns(table.columns, "position"):
        return None
    return None if plain(options.position) in map(plain, table.columns) else options.position


def find_roles(table: TableReader, options: TableLogOptions) -> Roles:
    """By what the user said; else by the columns' names and, where those mislead, their values."""
    if options.reward and options.cost:
        raise InputError(f"{table.file}: give ,reward=COLUMN or ,cost=COLUMN, and not both.")
    finder = _Finder(table, options)
    kinds = {at: set(map(plain, finder.values(at))) for at in finder.called(_EVENT_NAMES)}
    finder.take("event", [at for at in kinds if len(kinds[at]) > 1 and _are_events(kinds[at])])
    for role in ("request", "user", "chosen", "position", "propensity", "action"):
        finder.take(role)
    finder.take("time", _time_columns(finder))
    if "propensity" in finder.roles and "chosen" not in finder.roles:
        finder.take("action", finder.called(_OTHER_ACTIONS))
    if "request" in finder.roles and "chosen" not in finder.roles:
        finder.take("position", finder.called("rank"))
    if not {"action", "request"} & finder.roles.keys():
        raise _which_action(finder)
    _take_reward(finder)
    if "reward" in finder.roles:
        finder.take("count", _count_columns(finder))
    return finder.roles


def _are_events(kinds: set[str]) -> bool:
    """A showing beside a click or the like: items might be called `display` and `search`."""
    return bool(kinds & set(SHOWINGS.split())) and any(map(names_an_outcome, kinds))


def _time_columns(finder: _Finder) -> list[int]:
    """A column `time` may hold hours or words. One of any name counts if it orders the rows."""
    table, found = finder.table, usual_columns(finder.free, "time")
    if found and (plain(table.columns[found[0]]) != "time" or table.kind(found[0]) == "time"):
        return found
    if found and table.kind(found[0]) != "text" and table.is_sorted(found[0]):
        return found
    free = finder.free
    return [at for at in table.dated_columns() if free[at] and table.is_sorted(at)][:1]


def _which_action(finder: _Finder) -> Question:
    table = finder.table
    texts = [at for at, name in enumerate(finder.free) if name and table.kind(at) == "text"]
    sizes = {at: np.bincount(table.categories(at).values) for at in texts}
    fitting = [at for at in texts if 2 <= len(sizes[at]) <= MAX_ARMS]
    # An experiment gives its arms equal shares, so the most even column is the likeliest.
    fitting.sort(key=lambda at: sizes[at].max() / max(sizes[at].min(), 1))
    choices = [table.columns[at] for at in fitting]
    return Question(
        f"{table.file} does not say which column holds the action, the item that was shown"
        + (f": it could be {listing(choices)}" if choices else "")
        + ". Add ,action=COLUMN to the path.",
        "action",
        choices,
    )


def _take_reward(finder: _Finder) -> None:
    table, roles, options = finder.table, finder.roles, finder.options
    if "cost" in roles or "reward" in roles:
        return
    if not options.reward:
        finder.take("reward")
    if "reward" in roles or "event" in roles:
        return
    if options.reward and options.reward != "none":
        table.named(options.reward)
    costs = [] if options.cost else usual_columns(finder.free, "cost")
    likely = [name for name in finder.free if names_an_outcome(name)]
    labels = [table.columns[at] for at in usual_columns(finder.free, "label")]
    likely = list(dict.fromkeys(likely + labels))
    if costs and len(likely) == 1 and not _is_a_price(finder, costs[0]):
        finder.take("cost", costs)
        return
    raise Question(
        f"{table.file} looks like a log, but does not say which column is the reward"
        + (f": it could be {listing(likely)}" if likely else f" among {listing(table.columns)}")
        + ". Add ,reward=COLUMN to the path if higher is better, or ,cost=COLUMN if lower is.",
        "reward",
        likely,
    )


def _is_a_price(finder: _Finder, at: int) -> bool:
    """Whether each item always costs the same, which leaves a learner nothing to find out."""
    if (action := finder.roles.get("action")) is None:
        return False
    query = f"SELECT count(DISTINCT (c{action}, c{at})), count(DISTINCT c{action}) FROM cells"
    [(pairs, items)] = finder.table.rows(query)
    return bool(pairs == items)


def _count_columns(finder: _Finder) -> list[int]:
    """Beside single clicks, `impressions` or `views` describe an item, and count no showings."""
    table, reward = finder.table, finder.roles["reward"]
    found = [at for at in usual_columns(finder.free, "count") if table.kind(at) != "text"]
    if not found or finder.said["count"]:
        return []
    paid, name, is_plural = (
        table.number(reward),
        table.columns[found[0]],
        is_total(table.columns[reward]),
    )
    if found[0] in table.named(*finder.options.keep):
        return []
    if table.count(f"{paid} > 1"):
        exceeds = f"{paid} > {table.number(found[0])} OR {paid} <> round({paid})"
        if is_plural and not table.count(exceeds):
            return found
    elif not is_plural and plain(name) not in ("count", "n"):
        return []
    raise Question(
        f"{table.file}: {name!r} may be the number of showings that each row stands for. If it is, "
        f"add ,count={name} to the path, and otherwise ,count=none.",
        "count",
        [name, "none"],
    )


def is_total(column: str) -> bool:
    return bool(re.search(r"([^s]s|count|sum)$|total", plain(column)))
