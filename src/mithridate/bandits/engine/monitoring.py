"""Shows the monitors every request as the operator sees it, and keeps their scores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.engine.block import Block
from mithridate.bandits.model.protocols import Watcher
from mithridate.bandits.model.requests import BLOCK, Feedback, Floats


class Monitoring:
    """A monitor has a watcher for each fold. All follow the run, and a request takes its fold's."""

    def __init__(self, monitors: Sequence[Sequence[Watcher]]) -> None:
        self._monitors = monitors
        self._scores: list[Floats] = []
        self._unwatched: list[tuple[Feedback, NDArray[np.int8]]] = []

    def add(self, block: Block, fakes: Sequence[Block]) -> None:
        """Watchers are given whole blocks, but for the run's last."""
        if not self._monitors:
            return
        feedback, folds = _joined([(one.as_shown(), one.folds) for one in (*fakes, block)])
        if fakes:
            order = block.order_among(fakes)
            feedback, folds = feedback.at(order), folds[order]
        feedback, folds = _joined([*self._unwatched, (feedback, folds)])
        while feedback.size >= BLOCK:
            self._watch(feedback.at(slice(BLOCK)), folds[:BLOCK])
            feedback, folds = feedback.at(slice(BLOCK, None)), folds[BLOCK:]
        self._unwatched = [(feedback, folds)] if feedback.size else []

    def scores(self, requests: int) -> Floats:
        """A column for each monitor."""
        for piece in self._unwatched:
            self._watch(*piece)
        return (
            np.concatenate(self._scores) if self._monitors else np.zeros((requests, 0), np.float32)
        )

    def _watch(self, feedback: Feedback, folds: NDArray[np.int8]) -> None:
        columns = [
            np.choose(folds, [watch(feedback) for watch in m], mode="clip") for m in self._monitors
        ]
        self._scores.append(np.column_stack(columns).astype(np.float32))


def _joined(pieces: list[tuple[Feedback, NDArray[np.int8]]]) -> tuple[Feedback, NDArray[np.int8]]:
    feedback, folds = zip(*pieces, strict=True)
    return Feedback.joined(feedback), np.concatenate(folds)
