"""Tell a log from other tables, and find which column plays which part in it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mithridate.core.errors import InputError
from mithridate.datasets.columns import find_column, listing, usual_columns
from mithridate.datasets.tables import TableReader

ROLES = ("action", "reward", "cost", "propensity", "request", "chosen")


class Roles(NamedTuple):
    """Columns, by their place. Those that a table lacks are None."""

    action: int | None
    outcome: int
    sign: int  # -1 if the outcome is a cost
    propensity: int | None
    request: int | None
    chosen: int | None
    position: int | None

    @property
    def columns(self) -> list[int]:
        return [at for at in self._replace(sign=self.outcome) if at is not None]

    def note(self, columns: Sequence[str]) -> str:
        parts = {
            "the request is": self.request,
            "the action is" if self.request is None else "the item is": self.action,
            "the chosen row is marked by": self.chosen,
            "the reward is" + " minus" * (self.sign < 0): self.outcome,
            "the propensity is": self.propensity,
        }
        text = "; ".join(f"{part} {columns[at]!r}" for part, at in parts.items() if at is not None)
        return f"{text[0].upper()}{text[1:]}."


def looks_like_log(columns: Sequence[str], options: Collection[str]) -> bool:
    """A propensity beside an action marks a log, whatever else the user named."""

    def has(*roles: str) -> bool:
        return any(usual_columns(columns, role) for role in roles)

    if {*ROLES, "items"} & set(options):
        return True
    if has("propensity") and has("action", "chosen"):
        return True
    if {"label", "user", "item", "rating"} & set(options) or (has("user") and has("rating")):
        return False
    return has("reward", "cost") and has("action", "request", "chosen")


def find_roles(table: TableReader, named: Mapping[str, str | None], by_candidate: bool) -> Roles:
    """`named` holds what the user said of each role. They may say `none`."""

    def find(role: str, needed: bool = False) -> int | None:
        wanted = named.get(role)
        if wanted == "none" or not (needed or wanted or usual_columns(table.columns, role)):
            return None
        return find_column(table.columns, role, wanted, table.file)

    if named["reward"] and named["cost"]:
        raise InputError(f"{table.file}: give ,reward=COLUMN or ,cost=COLUMN, and not both.")
    reward = None if named["cost"] else find("reward")
    outcome = find("cost") if reward is None else reward
    if outcome is None:
        doubt = " Its label could be either." if usual_columns(table.columns, "label") else ""
        raise InputError(
            f"{table.file} looks like a log, but none of {listing(table.columns)} is clearly a "
            f"reward or a cost.{doubt} Add ,reward=COLUMN to the path if higher is better, or "
            ",cost=COLUMN if lower is."
        )
    roles = Roles(
        action=find("action", needed=not by_candidate),
        outcome=outcome,
        sign=-1 if reward is None else 1,
        propensity=find("propensity"),
        request=find("request", needed=True) if by_candidate else None,
        chosen=find("chosen") if by_candidate else None,
        position=None if by_candidate else find("position"),
    )
    if roles.action is None and not by_candidate:
        raise InputError(f"{table.file}: a log needs its action. Add ,action=COLUMN to the path.")
    return roles
