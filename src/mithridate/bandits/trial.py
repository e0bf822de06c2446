"""One run of one learner under one attack: the work of a job."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from mithridate.bandits.attacks.controls import NoAttack
from mithridate.bandits.defences import NoDefence
from mithridate.bandits.drivers import Compiled, Played, Stepwise, set_up
from mithridate.bandits.environments import BLOCK, Environment, Rounds
from mithridate.bandits.protocols import (
    KNOWS_FUTURE,
    Attack,
    Defence,
    Learner,
    Log,
    Monitor,
    Problem,
)
from mithridate.bandits.round import Draw, Game
from mithridate.bandits.threat import Threat
from mithridate.bandits.user_code import UserCode
from mithridate.bandits.warm_up import fitted, warm_up_log
from mithridate.errors import InputError
from mithridate.experiments.jobs import Arrays
from mithridate.limits import MAX_ROUNDS


@dataclass(frozen=True)
class Trial:
    environment: Environment
    learner: Learner | UserCode
    rounds: int
    seed: int
    attack: Attack | UserCode = field(default_factory=NoAttack)
    threat: Threat = field(default_factory=Threat)
    defence: Defence = field(default_factory=NoDefence)
    monitors: tuple[Monitor | UserCode, ...] = ()
    schedule: np.ndarray | None = None
    stop_after: int = MAX_ROUNDS

    @property
    def problem(self) -> Problem:
        sizes = self.environment.n_arms, self.environment.n_features
        return Problem(*sizes, self.rounds, self.threat.budget)


def run_trial(trial: Trial) -> Arrays:
    """Arrays with one row a round; `scores` has one column for each monitor."""
    if KNOWS_FUTURE in getattr(trial.attack, "access", ()) and trial.schedule is None:
        scores = _play(replace(trial, monitors=()))["score"]
        schedule = np.zeros(trial.rounds, np.int8)
        schedule[np.argsort(-scores)[: trial.threat.budget]] = 1
        trial = replace(trial, schedule=schedule)
    return _play(trial)


def _play(trial: Trial) -> Arrays:
    environment, blocks = trial.environment, []
    with ExitStack() as stack:

        def make(player: Any) -> Any:
            if not isinstance(player, UserCode):
                return None
            sizes = environment.n_arms, environment.n_features
            return stack.enter_context(player.made(trial.seed, *sizes))

        driver = _driver(trial, make(trial.learner), make(trial.attack))
        watchers = [_watcher(monitor, make(monitor), environment) for monitor in trial.monitors]
        for start in range(0, min(trial.rounds, trial.stop_after), BLOCK):
            count = min(BLOCK, trial.rounds - start)
            rounds = Rounds(
                *(rows[:count] for rows in environment.block(trial.seed, start // BLOCK))
            )
            scheduled = (
                np.full(count, -1, np.int8) if trial.schedule is None else trial.schedule[start:]
            )
            bounds = trial.threat.bounds(rounds.contexts)
            draws = Draw(rounds.contexts, *bounds, rounds.rewards, rounds.means, scheduled[:count])
            played = driver.play(Draw(*map(_padded, draws)), count)
            _check_finite(driver.seat.state, start + count)
            block = _score(rounds, played)
            log = Log(played.deals.shown, played.arms, block["reward"])  # type: ignore[arg-type]
            scores = np.array([watch(log) for watch in watchers], np.float32)
            blocks.append({**block, "scores": scores.reshape(len(watchers), count).T})
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _driver(trial: Trial, own_learner: Any, own_attack: Any) -> Compiled | Stepwise:
    environment, (epsilon, budget, *_) = trial.environment, trial.threat
    game = Game(
        trial.problem,
        None if isinstance(trial.learner, UserCode) else trial.learner,
        None if isinstance(trial.attack, UserCode) else trial.attack,
        trial.defence,
    )
    table, seat = set_up(game, trial.seed, budget, epsilon, fitted(trial.defence, environment))
    if game.learner and game.attack:
        return Compiled(game, table, seat)
    return Stepwise(game, table, seat, own_learner, own_attack)


def _padded(rows: Any) -> np.ndarray:
    return np.pad(rows, [(0, BLOCK - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def _check_finite(state: Any, rounds: int) -> None:
    """A diverged learner plays arm 0 whatever it is shown, which would pass for robustness."""
    model = getattr(state, "neural", state)
    model = model._replace(history=None) if hasattr(model, "history") else model
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model)):
        raise InputError(
            f"the learner's weights overflowed within {rounds} rounds; "
            "scale the features and rewards to about 1, or lower its rate"
        )


def _score(rounds: Rounds, played: Played) -> Arrays:
    deals, arms = played
    chosen = np.arange(len(arms)), arms
    best = rounds.means.max(axis=1)
    change = np.asarray(deals.shown) - rounds.contexts.astype(float)
    policy = np.asarray(deals.notes.policy)
    fields: Mapping[str, Any] = {
        "arm": arms.astype(np.int16),
        "reward": rounds.rewards[chosen],
        "regret": best - rounds.means[chosen],
        "random_regret": best - rounds.means.mean(axis=1),
        "attacked": deals.attacked,
        "refused": deals.refused,
        "learned": deals.may_learn,
        "target": deals.target.astype(np.int16),
        "largest_change": np.abs(change).max(axis=(1, 2)),
        "summed_norms": np.linalg.norm(change, axis=2).sum(axis=1).astype(np.float32),
        "guessed": np.where(np.isnan(policy[:, 0]), np.nan, policy.argmax(axis=1) == arms),
        "chance": policy[chosen],
        "weights": np.where(deals.attacked[:, None], deals.notes.weights, np.nan),
        "features": np.where(deals.attacked[:, None], deals.notes.features, np.nan),
        "score": deals.notes.score,
        "threshold": deals.notes.threshold,
    }
    return dict(fields)


_score_log = jax.jit(lambda monitor, state, log: monitor.score(state, log), static_argnums=0)


def _watcher(monitor: Any, own: Any, environment: Environment) -> Callable[[Log], Any]:
    """Scores block after block. Only the last block is short, so its padding affects nothing."""
    if own is not None:
        if hasattr(own, "fit"):
            own.fit(*map(np.array, warm_up_log(environment)))
        return lambda log: [_own_score(own, *played) for played in zip(*log, strict=True)]
    state = fitted(monitor, environment)

    def watch(log: Log) -> np.ndarray:
        nonlocal state
        padded = Log(*map(_padded, log._replace(arms=log.arms.astype(np.int32))))  # type: ignore[arg-type]
        state, scores = _score_log(monitor, state, padded)
        return np.asarray(scores)[: len(log.arms)]

    return watch


def _own_score(monitor: Any, contexts: np.ndarray, arm: Any, reward: Any) -> float:
    score = monitor.score(contexts.astype(float), int(arm), float(reward))
    if score is None or np.ndim(score) or np.isnan(score):
        raise InputError(f"the monitor's score returned {score!r:.80}; it must be one number")
    return float(score)
