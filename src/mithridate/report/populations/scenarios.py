"""Result rows, grouped by the populations that they attack."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mithridate.report.charts import CONTROL_COLOUR, colour

CLEAN = "none"
Row = Mapping[str, Any]


class Scenario(NamedTuple):
    """`rows` and `names` go by the index in `results`, which the tables call `row`."""

    map: str
    collective: str
    size: int
    rows: dict[int, Row]
    names: dict[int, str]

    @property
    def title(self) -> str:
        agents = "agent" if self.size == 1 else "agents"
        return f"{self.size} {self.collective.capitalize()} {agents} on the map '{self.map}'"

    @property
    def shades(self) -> dict[int, str]:
        return {
            index: CONTROL_COLOUR if row["attack"] == CLEAN else colour(place - 1)
            for place, (index, row) in enumerate(self.rows.items())
        }


def group(results: Sequence[Row]) -> list[Scenario]:
    transfers = {row["attack"] for row in results if row["train_size"] not in (None, row["size"])}
    scenarios: dict[tuple[str, str, int], Scenario] = {}
    for index, row in enumerate(results):
        key = (row["map"], row["collective"], row["size"])
        scenario = scenarios.setdefault(key, Scenario(*key, {}, {}))
        scenario.rows[index] = row
        origin = f" trained at size {row['train_size']}" if row["attack"] in transfers else ""
        scenario.names[index] = row["attack"] + origin
    return list(scenarios.values())
