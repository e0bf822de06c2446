"""The account of a reading: where each of a file's rows, and each of its rewards, went."""

from typing import NamedTuple

from mithridate.datasets.columns import counted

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
    """With what was dropped, the rows and the reward that were kept add up to the file's."""

    rows: int
    reward: float
    dropped: tuple[Dropped, ...] = ()
    unmatched_share: float = 0.0  # of the rewards' sizes

    @property
    def notes(self) -> list[str]:
        kept = f"{counted(self.rows, 'row')}, with a reward of {amount(self.reward)}"
        if not self.dropped:
            return [f"Kept all {kept}."]
        total = self.rows + sum(one.rows for one in self.dropped)
        return [
            f"Of {counted(total, 'row')}, kept {kept}.",
            *(
                f"Dropped {counted(rows, 'row')} and a reward of {amount(reward)}: {why}."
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


def amount(value: float) -> str:
    return f"{value:z,.0f}" if value.is_integer() or abs(value) >= 1e4 else f"{value:,.5g}"
