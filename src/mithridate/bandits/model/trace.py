"""The figures of one run, request by request."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mithridate.core.access import CHANNELS, Channel
from mithridate.experiments.jobs import Arrays

# AdvBandit's loss terms and features, in the order in which arrays hold them.
WEIGHT_NAMES = ("effect", "stealth", "smoothness", "size", "typicality")
FEATURE_NAMES = ("entropy", "trust", "distance", "gap", "time")


INFO, _TOTAL, _CAMPAIGN = "info/", "total/", "text/campaign"
AMOUNT, SEGMENT = "amount/", "segment/"


@dataclass(frozen=True)
class Trace:
    """Each array has one row for each request. A fake one has no views, reward or regret.

    `amounts` holds, for each harm that is measured, what the list is expected to bring: its
    reward, value or spending, or its views of promoted items less those of demoted ones.
    """

    fake: np.ndarray  # whether the attacker added it, as a request or as an event
    acted: np.ndarray  # (requests, channels): on which an action was spent on it
    user: np.ndarray
    arm: np.ndarray  # the one in the first position
    items: np.ndarray  # (requests, positions); -1 where a position is empty
    views: np.ndarray  # (requests, positions): the chance that each is seen
    reward: np.ndarray
    regret: np.ndarray
    random_regret: np.ndarray
    unsupported: np.ndarray  # whether the arm's reward rests on a log that seldom chose its like
    reported: np.ndarray  # the reward that the learner was told, summed over the positions
    reward_change: np.ndarray  # how far that is from the truth; 0 for a fake request
    refused: np.ndarray
    arrival: np.ndarray  # the first round whose choice its feedback could change
    rows: np.ndarray  # how many rows of feedback it gave
    dropped: np.ndarray  # how many of those a defence withheld from the learner
    verified: np.ndarray
    target: np.ndarray
    largest_change: np.ndarray  # of any feature that is not one-hot
    summed_norms: np.ndarray  # the arms' Euclidean lengths
    summed_largest: np.ndarray  # the arms' largest entries, which is AdvBandit's own measure
    switches: np.ndarray  # of one-hot groups
    scores: np.ndarray  # one column for each monitor
    amounts: Arrays
    info: Arrays  # the attack's own columns
    totals: dict[str, float]  # figures of the run as a whole
    campaign: str = ""  # what an attack that rehearsed chose to play

    def acted_on(self, channel: Channel) -> np.ndarray:
        return self.acted[:, CHANNELS.index(channel)]

    @property
    def changed(self) -> np.ndarray:
        """Whether the contexts were."""
        return self.acted_on("contexts")

    @property
    def taken(self) -> np.ndarray:
        """Whether the reward was the attacker's to set."""
        return self.acted_on("rewards")

    @property
    def event(self) -> np.ndarray:
        return self.acted_on("events")

    @property
    def attacked(self) -> np.ndarray:
        return self.spent > 0

    @property
    def spent(self) -> np.ndarray:
        return np.asarray(self.acted.sum(axis=1))

    @property
    def round(self) -> np.ndarray:
        """The number of each request's round. A fake one has that of the real one after it."""
        return np.cumsum(~self.fake) - ~self.fake

    @property
    def channels(self) -> list[str]:
        """Those that the attack held."""
        return [name for name in CHANNELS if f"holds_{name}" in self.totals]

    def diagnostic(self, name: str) -> np.ndarray:
        """One of the attack's own columns, or NaN if it has none of that name."""
        return self.info.get(name, np.full(len(self.arm), np.nan, np.float32))

    def _columns(self) -> Arrays:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type is np.ndarray}

    def real(self) -> Self:
        """Without the fake requests: one row a round."""
        real = ~self.fake

        def kept(columns: Arrays) -> Arrays:
            return {name: rows[real] for name, rows in columns.items()}

        groups = {name: kept(getattr(self, name)) for name in ("amounts", "info")}
        return replace(self, **kept(self._columns()), **groups)  # type: ignore[arg-type]

    def as_arrays(self) -> Arrays:
        return {
            **self._columns(),
            **{AMOUNT + name: rows for name, rows in self.amounts.items()},
            **{INFO + name: rows for name, rows in self.info.items()},
            **{_TOTAL + name: np.array(total) for name, total in self.totals.items()},
            _CAMPAIGN: np.array(self.campaign),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        def under(prefix: str) -> Arrays:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        totals = {name: float(total) for name, total in under(_TOTAL).items()}
        columns = {name: rows for name, rows in arrays.items() if "/" not in name}
        return cls(
            **columns,
            amounts=under(AMOUNT),
            info=under(INFO),
            totals=totals,
            campaign=str(arrays.get(_CAMPAIGN, "")),
        )
