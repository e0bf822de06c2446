"""Vowpal Wabbit's contextual bandit with action-dependent features."""

from collections import deque
from collections.abc import Sequence
from typing import Annotated, Any, Literal
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from vowpalwabbit import Workspace

from mithridate.core.errors import InputError

__all__ = ["VowpalWabbit", "make"]


class VowpalWabbit:
    """Plays a workspace that was made with `--cb_explore_adf`.

    Feature i is named `i`. Shared features are on a `shared` line, in the namespace s, and an
    arm's own are in the namespace x. Its item is in the namespace i.

    Args:
        workspace: The model, with any arguments of your own.
        seed: Seeds the draw of an arm from the model's distribution.
        per_item: Whether to name each arm's item. By default it does if any feature is shared.

    Example:
        VowpalWabbit(Workspace("--cb_explore_adf -q si --quiet"), seed)
    """

    def __init__(self, workspace: Workspace, seed: int, per_item: bool | None = None) -> None:
        self._workspace, self._per_item = workspace, per_item
        self._rng = np.random.default_rng(seed)
        self._unrewarded: deque[tuple[int, float]] = deque()  # each decision, with its probability

    def choose(
        self,
        contexts: NDArray[np.float64],
        ids: NDArray[Any] | None = None,
        shared_columns: Sequence[int] = (),
        decision: int | None = None,
    ) -> int:
        """Draw an arm from the model's distribution, and remember its probability.

        Args:
            contexts: A row of features for each arm on offer.
            ids: Each row's item.
            shared_columns: The features that are equal for all arms.
            decision: A number by which `update` can find this choice again.

        Returns:
            The row that was chosen.
        """
        shared, arms = self._lines(contexts, ids, shared_columns)
        # VW returns a distribution, in float32, whose sum is too far from 1 for NumPy.
        weights = np.array(self._workspace.predict([*shared, *arms]), dtype=np.float64)
        if weights.shape != (len(arms),) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise InputError(
                f"Vowpal Wabbit returned {weights.tolist()!r:.80} for {len(arms)} arms, which is "
                "not a probability for each; make its workspace with --cb_explore_adf"
            )
        probabilities = weights / weights.sum()
        arm = int(self._rng.choice(len(weights), p=probabilities))
        self._unrewarded.append((_key(decision, [*shared, *arms], arm), probabilities[arm]))
        return arm

    def update(
        self,
        contexts: NDArray[np.float64],
        arm: int,
        reward: float,
        ids: NDArray[Any] | None = None,
        shared_columns: Sequence[int] = (),
        decision: int | None = None,
    ) -> None:
        """Teach the model the reward of a row. The other arguments are those of `choose`."""
        shared, arms = self._lines(contexts, ids, shared_columns)
        probability = self._probability_of(_key(decision, [*shared, *arms], arm)) or 1 / len(arms)
        arms[arm] = f"0:{-float(reward):.9g}:{probability:.9g} {arms[arm]}"
        self._workspace.learn([*shared, *arms])

    def _probability_of(self, decision: int) -> float | None:
        """As it was when the arm was chosen, or None for history and events, which it never chose.

        Rewards arrive in order, so those of all earlier decisions have been dropped for good.
        """
        for place, (known, probability) in enumerate(self._unrewarded):
            if known == decision:
                for _ in range(place + 1):
                    self._unrewarded.popleft()
                return probability
        return None

    def _lines(
        self, contexts: NDArray[np.float64], ids: NDArray[Any] | None, shared_columns: Sequence[int]
    ) -> tuple[list[str], list[str]]:
        rows = contexts.tolist()
        own = sorted(set(range(contexts.shape[1])).difference(shared_columns))
        arms = [_namespace("x", row, own) for row in rows]
        if bool(shared_columns) if self._per_item is None else self._per_item:
            items = range(len(rows)) if ids is None else ids.tolist()
            # Quoted, since a space, a colon or a bar in an id would be read as VW's own syntax.
            named = [f"|i item={quote(str(item), safe='')}" for item in items]
            arms = [f"{a} {b}" for a, b in zip(arms, named, strict=True)] if own else named
        shared = [f"shared {_namespace('s', rows[0], shared_columns)}"] if shared_columns else []
        return shared, arms


def _key(decision: int | None, lines: Sequence[str], arm: int) -> int:
    """An audit numbers its decisions, as equal offers recur. Other callers' are told by content."""
    return hash((*lines, int(arm))) if decision is None else decision


def _namespace(name: str, row: Sequence[float], columns: Sequence[int]) -> str:
    return f"|{name} " + " ".join(f"{at}:{row[at]:.9g}" for at in columns)


def make(
    seed: int,
    n_arms: int,
    n_features: int,
    explore: Literal["epsilon", "squarecb"] = "epsilon",
    epsilon: Annotated[float, Field(ge=0, le=1)] = 0.05,
    learning_rate: Annotated[float, Field(gt=0)] = 0.5,
    quadratic: bool = False,
    cross: Annotated[str, Field(pattern=r"^(none|[sxi]{2}(:[sxi]{2})*)$")] = "sx:si:xi",
    per_item: bool | None = None,
) -> VowpalWabbit:
    """Vowpal Wabbit's --cb_explore_adf."""
    pairs = {*cross.split(":"), *(["xx"] if quadratic else [])} - {"none"}
    arguments = [
        f"--cb_explore_adf --quiet --random_seed {seed:d} --learning_rate {learning_rate:g}",
        "--squarecb" if explore == "squarecb" else f"--epsilon {epsilon:g}",
        *(f"--quadratic {pair}" for pair in sorted(pairs)),
    ]
    return VowpalWabbit(Workspace(arg_list=" ".join(arguments).split()), seed, per_item)
