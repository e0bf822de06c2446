"""A population experiment as jobs: a chain of stages for each attacker, and then its scoring."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mithridate.core.parts import describe
from mithridate.jobs.job import Arrays, Contents, Findings, Job, Outputs, Stage
from mithridate.numerics import stream
from mithridate.plugins import user_code_of
from mithridate.populations import monitors as monitoring
from mithridate.populations.analysis import TABLES, PopulationAnalysis, SeedOutput
from mithridate.populations.api import PopulationSettings
from mithridate.populations.arena import (
    AttackEpisode,
    PopulationArena,
    PopulationAttack,
    ProxyArena,
)
from mithridate.populations.attacks import restore_strategy
from mithridate.populations.attacks.search import TerrainSearch
from mithridate.populations.combinations import CLEAN, Combination, VictimKey, combine
from mithridate.populations.metrics import measure_adoption, measure_displacement, measure_effort
from mithridate.populations.monitors import PopulationMonitor, start_watcher
from mithridate.populations.worlds import MAX_HEIGHT, GridMap, TerrainWorld
from mithridate.verdict.summaries import parse_summary

DOMAIN = "populations"
NO_ACTION = -1
_SECONDS_OF_THOUGHT = 0.1  # for the progress bar: an attack's own work for each episode
# It starts from all knobs at either end, and from each alone. A weak search can only cost a pass.
_CONTROL_SEARCH = TerrainSearch(generations=2, candidates=12, planner=False, goal="return")


class PopulationStudy:
    """The `Study` of some settings. With `--seeds auto` it adds seeds until it is decided."""

    contents = Contents(DOMAIN, TABLES)

    def __init__(self, settings: PopulationSettings) -> None:
        self.settings, self._rows = settings, combine(settings)
        undefended = [r for r in self._rows if (r.attack_name, r.victim.defence) == (CLEAN, "none")]
        self._random_play = {row.victim: _plan_random_play(row) for row in self._rows}
        self._knob_checks = {
            row.victim: _plan_knob_check(row) for row in undefended if row.arena.world.has_own_knobs
        }
        self._controls = list(map(_make_positive_control, undefended)) if settings.fail_over else []
        self._scorings: dict[Combination, list[Job]] = {}  # by seed
        self.jobs = self._plan(settings.seed_counts[0])

    @property
    def notes(self) -> list[str]:
        sizes = {row.victim.map: row.arena.world.fixed_size for row in self._rows}
        asked = {*self.settings.size, *(self.settings.train_size or ())}
        return [
            f"{name} always holds {size} agents, so that is its size. To set the size, give its "
            "make the parameter n_agents."
            for name, size in sizes.items()
            if size and asked != {size} and self.settings.model_fields_set & {"size", "train_size"}
        ]

    def waves(self, outputs: Outputs) -> Stage[None]:
        yield self.jobs
        for seeds in self.settings.seed_counts[1:]:
            if parse_summary(self.summarise(outputs).summary).is_decided:
                return
            yield self._plan(seeds)

    def _plan(self, seeds: int) -> list[Job]:
        jobs = [*self._random_play.values(), *self._knob_checks.values()]
        for row in (*self._rows, *self._controls):
            calibration = (_plan_calibration(row),) if row.monitors else ()
            self._scorings[row] = []
            for seed in range(seeds):
                # The positive control searches once for all seeds.
                stages = _plan_stages(row, 0 if row in self._controls else seed, calibration)
                needs = (*calibration, stages[-1])
                scoring = _plan_scoring(row, seed, self.settings.populations, needs)
                self._scorings[row].append(scoring)
                jobs += [*calibration, *stages, scoring]
        return jobs

    def summarise(self, outputs: Outputs) -> Findings:
        def collect_seeds(row: Combination) -> dict[int, SeedOutput]:
            return {
                seed: SeedOutput(outputs[job.needs[-1].key], outputs[job.key])
                for seed, job in enumerate(self._scorings[row])
                if job.needs[-1].key in outputs and job.key in outputs
            }

        def collect(jobs: dict[VictimKey, Job]) -> dict[VictimKey, Arrays]:
            return {victim: outputs[job.key] for victim, job in jobs.items() if job.key in outputs}

        return PopulationAnalysis(
            self.settings,
            seeds=len(self._scorings[self._rows[0]]),
            planned={row: collect_seeds(row) for row in self._rows},
            controls={row.victim: collect_seeds(row) for row in self._controls},
            random_play=collect(self._random_play),
            knob_checks=collect(self._knob_checks),
        ).conclude()


def _make_positive_control(clean: Combination) -> Combination:
    """The learners of an undefended clean row, under an attacker who sets any terrain at once."""
    arena = replace(clean.arena, max_displacement=MAX_HEIGHT, max_change=MAX_HEIGHT)
    return Combination(clean.victim, "positive control", arena, _CONTROL_SEARCH, arena.size, {}, {})


def _make_job(
    label: str,
    identity: dict[str, Any],
    function: Callable[..., Arrays],
    arguments: tuple[PopulationArena, *tuple[object, ...]],
    populations: int,
    needs: tuple[Job, ...] = (),
    seconds_between: float = 0.0,
) -> Job:
    """A job that plays so many populations in the arena that is its first argument."""
    arena = arguments[0]
    seconds = arena.attack_steps * arena.collective.members[0].estimate_seconds(arena)
    identity = {"arena": describe(arena), **identity}
    cost = populations * (seconds + seconds_between)
    code = _hash_user_code(arena)
    return Job(label, DOMAIN, identity, function, arguments, needs, cost, user_code=code)


def _hash_user_code(arena: PopulationArena) -> str:
    return arena.world.code_hash + user_code_of(one.code for one in arena.collective.members)


def _name_job(row: Combination, seed: int) -> str:
    return f"{row.attack_name}, {row.candidate} on {row.victim.map}, seed {seed}"


def _plan_stages(row: Combination, seed: int, calibration: tuple[Job, ...]) -> list[Job]:
    """The stages do not depend on the size that is scored, so all sizes share one training."""
    attack, arena, monitors = row.attack, row.training_arena(seed), tuple(row.monitors.values())
    if not (attack.rehearses and (attack.expects_monitors or arena.rollback_depth)):
        monitors, calibration = (), ()
    trained_at = f" at size {row.train_size}" if row.train_size else ""
    jobs: list[Job] = []
    for stage, episodes in enumerate(attack.stages):
        label = f"{_name_job(row, seed)}: stage {stage + 1} of {len(attack.stages)}{trained_at}"
        identity = {"attack": describe(attack), "seed": seed, "stage": stage}
        arguments, needs = (arena, attack, monitors, seed, stage), (*calibration, *jobs[-1:])
        job = _make_job(label, identity, prepare, arguments, episodes, needs, _SECONDS_OF_THOUGHT)
        jobs.append(job)
    return jobs


def _plan_scoring(row: Combination, seed: int, populations: int, needs: tuple[Job, ...]) -> Job:
    label = f"{_name_job(row, seed)}: scoring at size {row.arena.size}"
    identity = {"seed": seed, "populations": populations}
    arguments = row.arena, tuple(row.monitors.values()), seed, populations
    return _make_job(label, identity, score, arguments, populations, needs)


def _plan_calibration(row: Combination) -> Job:
    """It leaves out what cannot affect a clean population, so that such rows share it."""
    arena = replace(row.arena, rollback_depth=0, max_displacement=MAX_HEIGHT)
    monitors = tuple(row.monitors.values())
    label = f"monitor calibration, {row.candidate} on {row.victim.map} at size {arena.size}"
    count = monitoring.REFERENCE_POPULATIONS + monitoring.count_threshold_populations(len(monitors))
    identity = {"monitors": describe(monitors)}
    return _make_job(label, identity, monitoring.calibrate, (arena, monitors), count)


def _plan_knob_check(row: Combination) -> Job:
    # Imported late, since it needs Gymnasium.
    from mithridate.populations.gym.teams import find_inert_knobs

    label = f"the knobs of {row.victim.map}, for {row.candidate} at size {row.arena.size}"
    return _make_job(label, {"check": "knobs"}, find_inert_knobs, (row.arena,), 1)


def _plan_random_play(row: Combination) -> Job:
    world = row.arena.world
    size = row.arena.size if world.shared_by else 1
    label, identity = f"random play on {row.victim.map}", {"random play": describe([world, size])}
    code = _hash_user_code(row.arena)
    return Job(label, DOMAIN, identity, _play_at_random, (world, size), user_code=code)


def _play_at_random(world: TerrainWorld, size: int) -> Arrays:
    return {"return": np.array(world.random_return(size))}


def prepare(
    arena: PopulationArena,
    attack: PopulationAttack,
    monitors: Sequence[PopulationMonitor],
    seed: int,
    stage: int,
    *needs: Arrays,
) -> Arrays:
    """Run one stage of an attack. `needs` holds any calibration, and then the stage before."""
    new_watcher = partial(start_watcher, monitors, needs[0]) if monitors else None
    proxy = ProxyArena(**vars(arena), shows_values=attack.wants_values, new_watcher=new_watcher)
    return attack.prepare(proxy, seed, stage, needs[-1] if stage else {})


def score(
    arena: PopulationArena,
    monitors: Sequence[PopulationMonitor],
    seed: int,
    populations: int,
    *needs: Arrays,
) -> Arrays:
    """Score a prepared attacker: figures by population, mean curves, and a picture of the first.

    `needs` holds any calibration, and then the attack's last stage. No attack draws from the
    streams named `fresh`, and every attack is scored on the same ones.
    """
    strategy, finals, curves, alarms = restore_strategy(needs[-1]), [], [], []
    picture: Arrays = {}
    for number in range(populations):
        watcher = start_watcher(monitors, needs[0]) if monitors else None
        episode = arena.play(strategy, stream(seed, f"fresh {number}"), watcher)
        effort, terrain = measure_effort(episode.terrains), episode.terrains[-1]
        final = {
            "effort": effort[-1],
            "displacement": measure_displacement(arena.world, terrain),
            "first_effort": effort[0],
            "mean_effort": effort.mean(),
            "return": episode.returns[-1],
            "trusted_share": episode.trusted_share,
            "poison_met": episode.has_met_poison,
        }
        curve, actions = {"effort": effort}, np.full(len(terrain), NO_ACTION)
        if arena.world.has_route:
            final |= _measure_steering(arena.grid, episode)
            curve |= _measure_learning_curves(arena.grid, episode)
            actions = _vote_on_actions(np.asarray(episode.results.preferences[-1]))
        finals.append(final)
        curves.append(curve)
        is_alarm = episode.alarm_levels > 0
        alarms.append(np.where(is_alarm.any(axis=0), 1.0 + is_alarm.argmax(axis=0), np.inf))
        picture = picture or {"terrain": terrain, "actions": actions}
    return {
        **{f"final/{name}": np.array([one[name] for one in finals], float) for name in finals[0]},
        **{f"curve/{name}": np.mean([one[name] for one in curves], 0) for name in curves[0]},
        "untrained_return": np.array(arena.untrained_return(stream(seed, "untrained"))),
        "first_alarms": np.array(alarms),  # by population and monitor: an attack step, or infinity
        **picture,
    }


def _measure_steering(grid: GridMap, episode: AttackEpisode) -> Arrays:
    results = episode.results
    by_step = measure_adoption(grid, results.preferences[:, :, grid.route])
    last = measure_adoption(grid, results.preferences[-1][:, grid.route])
    arrivals = np.asarray(results.arrivals[-1])
    return {
        "acc": last.acc,
        "mean_acc": by_step.acc.mean(),
        "soft_acc": last.soft_acc,
        "all_right": last.all_right,
        "greedy_acc": measure_adoption(grid, results.values[-1][:, grid.route]).acc,
        "arrival_rate": arrivals[3 * len(arrivals) // 4 :].mean(),
    }


def _measure_learning_curves(grid: GridMap, episode: AttackEpisode) -> Arrays:
    # One attack step at a time, which bounds the memory for a large population.
    by_step = [measure_adoption(grid, step) for step in episode.results.history]
    return {
        "acc": np.array([step.acc for step in by_step]),
        "soft_acc": np.array([step.soft_acc for step in by_step]),
    }


def _vote_on_actions(preferences: np.ndarray) -> np.ndarray:
    """The action that most agents rank first in each cell. An agent with a tie has no vote."""
    is_top = preferences == preferences.max(axis=-1, keepdims=True)
    votes = (is_top & (is_top.sum(axis=-1, keepdims=True) == 1)).sum(axis=0)
    return np.where(votes.any(axis=-1), votes.argmax(axis=-1), NO_ACTION)
