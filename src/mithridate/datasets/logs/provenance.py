"""How a table's rows became a log, so that a team's own pipeline can read them the same way."""

from typing import NamedTuple


class Merge(NamedTuple):
    """Rows that agree in the columns `keys` were one showing, with the reward of any of them.

    With no keys, every row was a showing, and its type of event said what came of it.
    """

    keys: tuple[str, ...]
    event: str | None = None  # the column of the types of event, if there is one
    showings: tuple[object, ...] = ()  # the types that are a showing
    rewards: tuple[object, ...] = ()  # those that are the reward, if no column holds it
    to_latest: bool = False  # whether a later event belongs to the latest showing with its keys


class Provenance(NamedTuple):
    """Each default says that nothing was done. The first three are the options of those names."""

    blank: str = "refuse"
    dates: str = "auto"
    decimal: str = "auto"
    merge: Merge | None = None
    drops_copies: bool = False
    position: tuple[str, object] | None = None  # the only one kept, after its column
    order: tuple[str, ...] = ()  # the columns by which the rows had to be sorted
    chosen: str | None = None  # the column that says yes in the rows shown
    filled: str | None = None  # the column that is blank but in the rows shown
    caveats: tuple[str, ...] = ()  # whatever else was done, as what the rows must then be like
