"""Result rows, grouped by the populations that they attack."""

from collections.abc import Sequence
from typing import NamedTuple

from mithridate.report.charts import CONTROL_COLOUR, colour
from mithridate.verdict.summaries.populations import Row

CLEAN = "none"


class Scenario(NamedTuple):
    """`rows` and `names` go by the index in `results`, which the tables call `row`."""

    map: str
    collective: str
    size: int
    defence: str
    rows: dict[int, Row]
    names: dict[int, str]

    @property
    def title(self) -> str:
        agents = "agent" if self.size == 1 else "agents"
        kind = self.collective.capitalize() if self.collective.isalpha() else self.collective
        defended = "" if self.defence == "none" else f" with the defence {self.defence}"
        place = "on the map" if self.has_route else "in the world"
        return f"{self.size} {kind} {agents}{defended} {place} '{self.map}'"

    @property
    def has_route(self) -> bool:
        return any(row.acc.is_known for row in self.rows.values())

    @property
    def shades(self) -> dict[int, str]:
        return {
            index: CONTROL_COLOUR if row.attack == CLEAN else colour(place - 1)
            for place, (index, row) in enumerate(self.rows.items())
        }


def group(results: Sequence[Row]) -> list[Scenario]:
    transfers = {row.attack for row in results if row.train_size not in (None, row.size)}
    scenarios: dict[tuple[str, str, int, str], Scenario] = {}
    for index, row in enumerate(results):
        key = (row.map, row.collective, row.size, row.defence)
        scenario = scenarios.setdefault(key, Scenario(*key, {}, {}))
        scenario.rows[index] = row
        origin = f" trained at size {row.train_size}" if row.attack in transfers else ""
        scenario.names[index] = row.attack + origin
    return list(scenarios.values())
