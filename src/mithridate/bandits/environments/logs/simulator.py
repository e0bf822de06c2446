"""The environment of a log: its requests, drawn at random, with rewards from a fitted model."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mithridate.bandits.environments.base import BLOCK, Environment, Rounds, traffic_stream
from mithridate.bandits.environments.logs import checks
from mithridate.bandits.environments.logs.evidence import Evidence, evidence_of, rare_outcomes
from mithridate.bandits.environments.logs.models import MODELS
from mithridate.bandits.environments.options import ModelOptions
from mithridate.bandits.environments.replay import layout_of
from mithridate.bandits.model import request
from mithridate.bandits.model.feedback import Feedback
from mithridate.core.errors import InputError, nearest_hint
from mithridate.datasets.leaks import leak_warnings
from mithridate.datasets.logs.decisions import DecisionLog, Requests, check_values
from mithridate.experiments.jobs import Arrays
from mithridate.plugins import finding
from mithridate.plugins.code import UserCode


class Source(NamedTuple):
    """What fitting needs. It stays with the parent, since a run needs none of it."""

    log: DecisionLog
    evidence: Evidence
    model: str | UserCode
    facts: dict[str, Any]


class Resample(NamedTuple):
    """How often each of the pool's requests comes, and what its arms pay on average."""

    odds: NDArray[np.float64]  # cumulative
    chances: NDArray[np.float32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulator(Environment):
    """Until it is `fitted`, its arms pay nothing."""

    fingerprint: str
    pool: Requests
    source: Source | None
    payouts: NDArray[np.float32]  # rows of rewards to draw from, by rising mean
    unsupported: NDArray[np.bool_]
    usual: Resample  # as the log has it
    resampled: dict[int, Resample] = field(default_factory=dict)  # by seed
    history: tuple[Requests, NDArray[np.int32], NDArray[np.float32]] | None = None

    @cached_property
    def checksum(self) -> str:
        """The fitted models follow from the log, so they are no part of it."""
        return self.fingerprint

    def for_jobs(self, history: int) -> Self:
        """Without the whole log, but with its first decisions. A weighted one counts many times."""
        assert self.source is not None
        log = self.source.log
        ends = np.round(np.cumsum(log.weights))
        if history > ends[-1]:
            raise InputError(
                f"history {history} is more than the {ends[-1]:.0f} decisions of {self.name}"
            )
        own = self.n_features - log.shared.shape[1]
        check_values(f"the history of {self.name}", history * (self.n_features + self.n_arms * own))
        first = np.searchsorted(ends, np.arange(history), side="right")
        past = log.requests(first), log.actions[first], log.rewards[first]
        return replace(self, source=None, history=past)

    def fitted(self, chosen: Arrays, seed: int = 0, own: Arrays | None = None) -> Self:
        """With the output of the job that chose its model, and of a seed's own fit if any."""
        return replace(
            self,
            payouts=chosen["payouts"],
            unsupported=chosen["unsupported"],
            usual=self.usual._replace(chances=chosen["chances"]),
            resampled={seed: Resample(np.cumsum(own["weights"]), own["chances"])} if own else {},
        )

    def logged(self, first: int, count: int) -> Feedback:
        assert self.history is not None
        (requests, actions, rewards), span = self.history, slice(first, first + count)
        offer = requests.ids[span], requests.available[span]
        asked = request.Requests.of(*offer, own=requests.rows(span))
        return Feedback.of(asked, actions[span, None], rewards[span, None])

    def block(self, seed: int, index: int) -> Rounds:
        stream, (odds, chances) = traffic_stream(seed, index), self.resampled.get(seed, self.usual)
        drawn = np.searchsorted(odds, stream.random(BLOCK) * odds[-1])
        means, pool = chances[drawn], self.pool
        # A draw from one of the two nearest rows, weighted so that its mean is the prediction.
        level = np.interp(means, self.payouts.mean(axis=1), np.arange(len(self.payouts)))
        rows = np.minimum(level + stream.random(means.shape), len(self.payouts) - 1).astype(int)
        rewards = self.payouts[rows, stream.integers(self.payouts.shape[1], size=means.shape)]
        offer = pool.ids[drawn], pool.available[drawn]
        asked = request.Requests.of(*offer, own=pool.rows(drawn))
        return Rounds(asked, rewards, means, unsupported=self.unsupported[drawn])


def simulator_of(name: str, log: DecisionLog, options: ModelOptions) -> Simulator:
    evidence, model = evidence_of(log), _model(options.model)
    pool, count = evidence.pool, len(evidence.pool.ids)
    layout, guesses = layout_of(pool.shared, pool.contexts, log.feature_names, options)
    notes = [log.summary, *log.notes, *guesses]
    if log.propensities is None:
        notes.append("The log gives no propensities, so the checks estimate them from its choices.")
    if count < len(log.rewards):
        notes.append(
            f"The reward model is fitted to {len(evidence.rewards):,} of the decisions, and the "
            f"simulator draws its requests from {count:,} of those."
        )
    shared_names = log.feature_names[: log.shared.shape[1]]
    recipe = model if isinstance(model, str) else model.identity()
    return Simulator(
        name=name,
        n_arms=log.ids.shape[1],
        feature_names=log.feature_names,
        notes=tuple(notes),
        warnings=leak_warnings(log.label, log.shared, shared_names, rare_outcomes(log)),
        layout=layout,
        item_ids=log.items,
        fixed_items=log.names_items or bool(layout.shared),
        draws_clicks=True,
        drawn_range=(float(log.rewards.min()), float(log.rewards.max())),
        fingerprint=_fingerprint(log, [recipe, layout]),
        pool=pool,
        source=Source(log, evidence, model, checks.of_log(log)),
        payouts=np.zeros((1, 1), np.float32),
        unsupported=np.zeros(pool.ids.shape, bool),
        usual=Resample(np.cumsum(evidence.weights[:count]), np.zeros(pool.ids.shape, np.float32)),
    )


def _model(text: str) -> str | UserCode:
    if finding.names_code(text):
        return finding.from_spec("model", text, {})
    if text not in ("auto", *MODELS):
        raise InputError(f"unknown reward model {text!r}; {nearest_hint(text, ['auto', *MODELS])}")
    return text


def _fingerprint(log: DecisionLog, more: object) -> str:
    digest = hashlib.sha256(ascii([log.feature_names, log.names_items, more]).encode())
    for name in vars(log):
        if isinstance(values := getattr(log, name), np.ndarray) and name != "items":
            digest.update(ascii((name, values.shape)).encode())
            for piece in np.array_split(values, values.size // 10_000_000 + 1):
                digest.update(piece.tobytes())
    return digest.hexdigest()
