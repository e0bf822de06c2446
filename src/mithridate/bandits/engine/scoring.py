"""From the blocks of a run to its trace: what each list brought."""

from collections.abc import Sequence

import jax
import numpy as np

from mithridate.bandits.engine.block import Block
from mithridate.bandits.engine.traffic import Traffic, amounts
from mithridate.bandits.engine.trial import Trial
from mithridate.bandits.model.problem import Problem
from mithridate.bandits.model.requests import NO_ARM, Floats
from mithridate.bandits.model.trace import AMOUNT, INFO, SEGMENT
from mithridate.experiments.jobs import Arrays


class Scorer:
    """Keeps a few numbers for each request, and none of its contexts."""

    def __init__(self, trial: Trial, problem: Problem) -> None:
        self._trial, self._problem, self._item_weights = trial, problem, problem.item_weights
        self._blocks: list[Arrays] = []
        self._segments = list(problem.layout.segments)
        self._segment_rewards = np.zeros(len(self._segments))

    def add(self, block: Block, fakes: Sequence[Block], traffic: Traffic) -> None:
        real = _recorded([block]) | self._earned(block, traffic)
        real |= self._edits(block) | _diagnostics(block)
        if self._segments:
            which = np.arange(block.size)
            features = self._problem.schema.features(block.rounds.requests, which, 0 * which)
            self._segment_rewards += real[AMOUNT + "reward"] @ features[:, self._segments]
        if fakes:
            added, order = _recorded(fakes), block.order_among(fakes)
            for name, column in real.items():
                nothing = np.zeros((len(fakes), *column.shape[1:]), column.dtype)
                real[name] = np.concatenate([added.get(name, nothing), column])[order]
        self._blocks.append(real)

    @property
    def by_segment(self) -> dict[str, float]:
        """The reward from each segment of the requests, by the number of its feature."""
        rewards = zip(self._segments, self._segment_rewards.tolist(), strict=True)
        return {f"{SEGMENT}{feature}": reward for feature, reward in rewards}

    def columns(self) -> Arrays:
        return {
            name: np.concatenate([one[name] for one in self._blocks]) for name in self._blocks[0]
        }

    def _earned(self, block: Block, traffic: Traffic) -> Arrays:
        rounds, is_placed = block.rounds, block.arms != NO_ARM
        cells = np.arange(block.size)[:, None], block.arms
        views = self._problem.click_model.views(rounds.means[cells]) * is_placed
        columns: Arrays = {"views": views.astype(np.float32)}
        for harm in self._trial.harms:
            # What is shown is paid for, whether it is seen or not.
            weights = is_placed if harm == "spend" else views
            columns[AMOUNT + harm] = _total(
                weights * amounts(rounds, harm, self._item_weights)[cells]
            )
        expected = columns[AMOUNT + "reward"]
        unsupported = False if rounds.unsupported is None else rounds.unsupported[cells][:, 0]
        return columns | {
            "reward": expected if self._trial.world.draws_clicks else block.paid.sum(axis=1),
            "regret": traffic.best - expected,
            "random_regret": traffic.random_regret,
            "unsupported": is_placed[:, 0] & unsupported,
            "reward_change": np.abs(block.reported - block.paid).sum(axis=1),
        }

    def _edits(self, block: Block) -> Arrays:
        """The size of each change to the contexts, in which a shared feature counts once."""
        names = "largest_change", "summed_largest", "summed_norms", "switches"
        columns = dict(zip(names, np.zeros((4, block.size)), strict=True))
        if not (at := block.changed).any():
            return columns
        layout, size = self._problem.layout, self._problem.n_features
        offered = block.shown.available[at]
        is_first = offered & (offered.cumsum(axis=1) == 1)
        counts = np.where(layout.is_shared(size), is_first[..., None], offered[..., None])
        change = (block.shown.own[at] - block.rounds.requests.own[at].astype(float)) * counts
        switched = (change[..., list(group.columns)].any(axis=2) for group in layout.one_hot)
        columns["largest_change"][at] = np.abs(change * ~layout.is_one_hot(size)).max(axis=(1, 2))
        columns["summed_largest"][at] = np.abs(change).max(axis=2).sum(axis=1)
        columns["summed_norms"][at] = np.linalg.norm(change, axis=2).sum(axis=1)
        columns["switches"][at] = sum(rows.sum(axis=1) for rows in switched)
        return columns


def _total(positions: Floats) -> Floats:
    return np.asarray(positions.sum(axis=1), np.float32)


def _recorded(blocks: Sequence[Block]) -> Arrays:
    """The columns that a fake request has too."""

    def of(name: str) -> np.ndarray:
        return np.concatenate([getattr(block, name) for block in blocks])

    arms, sizes = of("arms"), [block.size for block in blocks]
    ids = np.concatenate([block.shown.ids for block in blocks])
    rows = of("answered").sum(axis=1, dtype=np.int16)
    return {
        "fake": np.repeat([block.is_fake for block in blocks], sizes),
        "event": np.repeat([block.is_event for block in blocks], sizes),
        "number": np.concatenate([block.shown.number for block in blocks]),
        "user": np.concatenate([block.shown.user for block in blocks]).astype(np.int32),
        "arm": arms[:, 0].astype(np.int16),
        "items": np.where(arms == NO_ARM, -1, np.take_along_axis(ids, arms, 1)).astype(np.int32),
        "reported": of("reported").sum(axis=1),
        "rows": rows,
        "dropped": rows * ~of("may_learn"),
        **{name: of(name) for name in ("changed", "taken", "refused", "target")},
    }


def _diagnostics(block: Block) -> Arrays:
    if not block.info or block.info[0] is None:
        return {}
    info = jax.tree.map(lambda *pieces: np.concatenate(pieces), *block.info)
    return {
        INFO + name: rows for name, rows in info.columns(block.arms[:, 0], block.changed).items()
    }
