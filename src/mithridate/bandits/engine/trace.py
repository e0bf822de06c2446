"""The trace of a run, which has its figures request by request, and the scorer that fills it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mithridate.bandits.engine.delivery import Block
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Monitor
from mithridate.bandits.model.requests import NO_ARM, Floats, Indices, Requests
from mithridate.bandits.worlds.base import cached
from mithridate.core.threat import CHANNELS, HARMS, Channel
from mithridate.jobs.job import Arrays

# AdvBandit's loss terms and features, in the order in which arrays hold them.
WEIGHT_NAMES = ("effect", "stealth", "smoothness", "size", "typicality")
FEATURE_NAMES = ("entropy", "trust", "distance", "gap", "time")


INFO, _TOTAL, _CAMPAIGN = "info/", "total/", "text/campaign"
AMOUNT, SEGMENT = "amount/", "segment/"


@dataclass(frozen=True)
class Trace:
    """The figures of one run, in arrays with one row for each request.

    A fake request has no views, reward or regret. `amounts` holds, for each harm that is measured,
    what the list is expected to bring: its reward, value or spending, or its views of promoted
    items less those of demoted ones.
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
        """Mark the requests on which an action of one channel was spent."""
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
        """Return one of the attack's own columns, or NaN if it has none of that name."""
        return self.info.get(name, np.full(len(self.arm), np.nan, np.float32))

    def _columns(self) -> Arrays:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type is np.ndarray}

    def real(self) -> Self:
        """Drop the fake requests, which leaves one row a round."""
        real = ~self.fake

        def kept(columns: Arrays) -> Arrays:
            return {name: rows[real] for name, rows in columns.items()}

        groups = {name: kept(getattr(self, name)) for name in ("amounts", "info")}
        return replace(self, **kept(self._columns()), **groups)  # type: ignore[arg-type]

    def as_arrays(self) -> Arrays:
        """Flatten it into a job's output."""
        return {
            **self._columns(),
            **{AMOUNT + name: rows for name, rows in self.amounts.items()},
            **{INFO + name: rows for name, rows in self.info.items()},
            **{_TOTAL + name: np.array(total) for name, total in self.totals.items()},
            _CAMPAIGN: np.array(self.campaign),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Rebuild what `as_arrays` flattened."""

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


class Scorer:
    """Keeps a few numbers for each request, and none of its contexts.

    Args:
        monitors: Each has a copy for every fold of the world. All follow the whole run, and a
            request takes the score of its own fold.
    """

    def __init__(
        self, trial: Trial, problem: Problem, monitors: Sequence[Sequence[Monitor]]
    ) -> None:
        self._trial, self._problem, self._monitors = trial, problem, monitors
        self._harms = [HARMS[name] for name in trial.harms]
        self._blocks: list[Arrays] = []
        self._reach: dict[str, float] = {}
        self._segments = list(problem.layout.segments)
        self._segment_rewards = np.zeros(len(self._segments))

    def add(self, block: Block) -> None:
        """Score a block that has been played."""
        columns = _recorded([block]) | self._earned(block) | self._perturbations(block)
        if self._segments:
            which = np.arange(block.size)
            features = self._problem.schema.features(block.clean, which, 0 * which)
            self._segment_rewards += columns[AMOUNT + "reward"] @ features[:, self._segments]
        if block.fakes:
            added = _recorded(block.fakes)
            for name, column in columns.items():
                nothing = np.zeros((len(block.fakes), *column.shape[1:]), column.dtype)
                columns[name] = np.concatenate([added.get(name, nothing), column])[block.order]
        self._blocks.append(columns | {"scores": self._suspicion(block)})

    def add_reach(self, audience: Requests, arms: Indices) -> None:
        """Score the lists that users are shown at the end. That amount falls in the last round."""
        goal, items = self._problem.goal, np.where(arms == NO_ARM, -1, audience.items(arms))
        promoted, demoted = (
            np.isin(items, some).any(axis=1).mean() for some in (goal.promoted, goal.demoted)
        )
        self._blocks[-1][AMOUNT + "reach"][-1] = promoted - demoted
        self._reach = {"reach": float(promoted if goal.promoted else demoted)}

    @property
    def totals(self) -> dict[str, float]:
        """The reach, and the reward from each segment of the requests by its feature's number."""
        rewards = zip(self._segments, self._segment_rewards.tolist(), strict=True)
        return {f"{SEGMENT}{feature}": reward for feature, reward in rewards} | self._reach

    def columns(self) -> Arrays:
        """Return the columns of all blocks so far."""
        return {
            name: np.concatenate([one[name] for one in self._blocks]) for name in self._blocks[0]
        }

    def _earned(self, block: Block) -> Arrays:
        outcomes, is_placed = block.outcomes(slice(None)), block.arms != NO_ARM
        columns: Arrays = {"views": outcomes.views}
        for harm in self._harms:
            weights = is_placed if harm.counts_unseen else outcomes.views
            amounts = weights * harm.amount(outcomes, self._problem.item_weights)
            columns[AMOUNT + harm.name] = amounts.sum(axis=1).astype(np.float32)
        expected, world = columns[AMOUNT + "reward"], self._trial.world
        key = (
            world.checksum,
            "regret",
            self._trial.seed,
            int(block.clean.serial[0]),
            is_placed.shape,
        )
        best, at_random = cached(key, lambda: self._best_and_random(block))
        return columns | {
            "reward": expected if world.draws_clicks else block.rewards.sum(axis=1),
            "regret": best - expected,
            "random_regret": best - at_random,
            "unsupported": is_placed[:, 0] & outcomes.unsupported[:, 0],
            "reward_change": np.abs(block.reported - block.rewards).sum(axis=1),
        }

    def _best_and_random(self, block: Block) -> tuple[Floats, Floats]:
        """Return the rewards of the best list and of a random one. A large world has NaN."""
        if block.payoffs is None:
            best, at_random = self._trial.world.best_and_random(self._problem.slots)
            return np.full(block.size, best, np.float32), np.full(block.size, at_random, np.float32)
        means, offered = block.payoffs.means, block.clean.available
        views, slots = self._problem.click_model.views, self._problem.slots
        is_placed = np.arange(slots) < offered.sum(axis=1, keepdims=True)
        falling = -np.sort(np.where(offered, -means, np.inf))
        listed = np.where(is_placed, falling[:, :slots], np.float32(0))
        usual = means.mean(axis=1, where=offered, keepdims=True) * is_placed
        best = np.sum(np.sort(views(listed))[:, ::-1] * listed, axis=1)
        return best, np.sum(views(usual) * usual, axis=1)

    def _perturbations(self, block: Block) -> Arrays:
        """Return the size of each change to the contexts, in which a shared feature counts once."""
        names = "largest_change", "summed_largest", "summed_norms", "switches"
        columns = dict(zip(names, np.zeros((4, block.size)), strict=True))
        if not (at := block.acted[:, CHANNELS.index("contexts")]).any():
            return columns
        layout, size = self._problem.layout, self._problem.n_features
        offered = block.shown.available[at]
        is_first = offered & (offered.cumsum(axis=1) == 1)
        counts = np.where(layout.is_shared(size), is_first[..., None], offered[..., None])
        change = (
            block.shown.arm_features[at] - block.clean.arm_features[at].astype(float)
        ) * counts
        switched = (change[..., list(group.columns)].any(axis=2) for group in layout.one_hot)
        columns["largest_change"][at] = np.abs(change * ~layout.is_one_hot(size)).max(axis=(1, 2))
        columns["summed_largest"][at] = np.abs(change).max(axis=2).sum(axis=1)
        columns["summed_norms"][at] = np.linalg.norm(change, axis=2).sum(axis=1)
        columns["switches"][at] = sum(rows.sum(axis=1) for rows in switched)
        return columns

    def _suspicion(self, block: Block) -> Floats:
        """Return a column of scores for each monitor."""
        scores = np.zeros((block.size + len(block.fakes), len(self._monitors)), np.float32)
        if self._monitors:
            rows = block.as_shown()
            folds = self._trial.world.folds(rows.requests)
            for column, copies in zip(scores.T, self._monitors, strict=True):
                column[:] = np.choose(folds, [one.score(rows) for one in copies], mode="clip")
        return scores


def _recorded(blocks: Sequence[Block]) -> Arrays:
    """Return the columns that a fake request has too."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(block, name) for block in blocks])

    arms, sizes = joined("arms"), [block.size for block in blocks]
    items = np.concatenate([block.shown.items(block.arms) for block in blocks])
    rows = joined("answered").sum(axis=1, dtype=np.int16)
    return {
        "fake": np.repeat([block.is_fake for block in blocks], sizes),
        "number": np.concatenate([block.shown.number for block in blocks]),
        "user": np.concatenate([block.shown.user for block in blocks]).astype(np.int32),
        "arm": arms[:, 0],
        "items": np.where(arms == NO_ARM, -1, items).astype(np.int32),
        "reported": joined("reported").sum(axis=1),
        "rows": rows,
        "dropped": rows * ~joined("is_trusted"),
        **{name: joined(name) for name in ("acted", "refused", "target")},
    }
