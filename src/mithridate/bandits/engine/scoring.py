"""From the blocks of a run to the columns of its trace."""

from collections.abc import Sequence

import numpy as np

from mithridate.bandits.engine.block import Block
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.protocols import Monitor
from mithridate.bandits.model.requests import NO_ARM, Floats
from mithridate.bandits.model.trace import AMOUNT, SEGMENT
from mithridate.bandits.worlds.cache import cached
from mithridate.core.access import CHANNELS
from mithridate.core.harms import HARMS
from mithridate.experiments.jobs import Arrays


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
        self._segments = list(problem.layout.segments)
        self._segment_rewards = np.zeros(len(self._segments))

    def add(self, block: Block) -> None:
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

    @property
    def by_segment(self) -> dict[str, float]:
        """The reward from each segment of the requests, by the number of its feature."""
        rewards = zip(self._segments, self._segment_rewards.tolist(), strict=True)
        return {f"{SEGMENT}{feature}": reward for feature, reward in rewards}

    def columns(self) -> Arrays:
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
            unknown = np.full(block.size, np.nan, np.float32)
            return unknown, unknown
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
        change = (block.shown.own[at] - block.clean.own[at].astype(float)) * counts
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
