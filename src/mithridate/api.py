"""`mithridate.run`, `mithridate.attacker` and the list of all names, which serve both domains."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from numpy.typing import ArrayLike

from mithridate.bandits.attacks import ATTACKS, SUITES
from mithridate.bandits.audit.api import plan_hardening, plan_scan
from mithridate.bandits.audit.grid import ADAPTERS
from mithridate.bandits.audit.hardening.settings import HardenSettings
from mithridate.bandits.audit.settings import AuditSettings
from mithridate.bandits.audit.study import plan_audit
from mithridate.bandits.benchmark import BenchmarkSettings, plan_benchmark
from mithridate.bandits.defences import DEFENCES
from mithridate.bandits.learners import LEARNERS
from mithridate.bandits.monitors import MONITORS
from mithridate.bandits.worlds import SOURCES
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.masking import active_secrets
from mithridate.core.parts import split_spec, summarise_part
from mithridate.jobs.experiment_file import ExperimentFile, read_toml
from mithridate.jobs.job import Study
from mithridate.jobs.runner import distinct_jobs
from mithridate.jobs.settings import Settings
from mithridate.plugins.finding import running_no_code
from mithridate.populations.api import PopulationSettings, plan_population
from mithridate.result import Folder, Result, masking_secrets, run_experiment

if TYPE_CHECKING:
    from mithridate.bandits.own_loop.contexts import ContextAttacker
    from mithridate.bandits.own_loop.feedback import FeedbackAttacker
    from mithridate.populations.attacks.saved import PopulationAttacker


PRESETS = Path(__file__).parent / "papers" / "presets"


class _Domain(NamedTuple):
    settings: type[Settings]
    plan: Callable[[Any], Study]


_DOMAINS = {
    "bandits": _Domain(AuditSettings, plan_audit),
    "benchmark": _Domain(BenchmarkSettings, plan_benchmark),
    "hardening": _Domain(HardenSettings, plan_hardening),
    "populations": _Domain(PopulationSettings, plan_population),
    "scan": _Domain(AuditSettings, plan_scan),
}


def run(
    experiment: Folder,
    *,
    quick: bool = False,
    seeds: int | str | None = None,
    resume: bool | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Run a preset or an experiment file. A file that names Python code runs that code.

    Args:
        experiment: The name of a preset, or the path of a TOML file.
        quick: Whether to lay the file's `[quick]` table over its other settings.
        seeds: The number of seeds, in place of the file's.
        resume: Whether to reuse finished jobs that ran your code, in place of the file's choice.
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result and its jobs in. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.
        **settings: Replace the file's settings, as `--set` does.

    Returns:
        The result, of whichever domain the file names.

    Example:
        result = mithridate.run("advbandit-fig2", quick=True, learner="linucb")
    """
    how = {"workers": workers, "cluster": cluster, "job_timeout": job_timeout, "out": out}
    return run_file(experiment, {**settings, "seeds": seeds, "resume": resume}, quick, quiet, **how)


def run_file(
    experiment: Folder, settings: Mapping[str, Any], quick: bool, quiet: bool, **how: Any
) -> Result:
    """Run a preset or a file under some changed settings. `how` is for `run_study`."""
    file = ExperimentFile.read(_locate(experiment), settings, quick, quiet)
    domain, given = _settings(file)
    if not quiet:
        file.announce_code()
    return run_experiment(domain.settings, given, domain.plan, quiet=quiet, **how)


def plan_experiment(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> Study:
    """Plan the study of a preset or a file, without running it."""
    domain, given = _settings(ExperimentFile.read(_locate(experiment), settings, quick, quiet=True))
    return domain.plan(domain.settings.parse(given))


def list_jobs(experiment: Folder, settings: Mapping[str, Any], quick: bool) -> list[str]:
    """Return the labels of the jobs that would start. It runs none of the user's code."""
    file = ExperimentFile.read(_locate(experiment), settings, quick)
    file.announce_code("would run")
    with masking_secrets([file.own, file.changes]), running_no_code():
        jobs = distinct_jobs(plan_experiment(experiment, settings, quick).jobs)
        return [active_secrets().mask(job.label) for job in jobs]


def _settings(file: ExperimentFile) -> tuple[_Domain, dict[str, Any]]:
    name, values = file.settings()
    if name not in _DOMAINS:
        raise InputError(f"unknown domain {name!r}; {nearest_hint(name, _DOMAINS)}")
    for key in sorted(values.keys() - _DOMAINS[name].settings.model_fields.keys()):
        for other, domain in _DOMAINS.items():
            if key in domain.settings.model_fields:
                raise InputError(f'the setting {key!r} needs domain = "{other}"')
    return _DOMAINS[name], values


def registries() -> dict[str, Mapping[str, object]]:
    """Return the built-in parts, by kind and name. It imports JAX."""
    from mithridate.bandits.attacks.advbandit.features import FEATURES
    from mithridate.bandits.attacks.advbandit.solvers import SOLVERS
    from mithridate.bandits.attacks.advbandit.timing import TIMINGS
    from mithridate.bandits.attacks.advbandit.tuners import TUNERS
    from mithridate.bandits.attacks.surrogates import SURROGATES
    from mithridate.populations import attacks, collectives, monitors

    return {
        "learners": LEARNERS,
        "data": SOURCES,
        "attacks": ATTACKS,
        "surrogates": SURROGATES,
        "features": FEATURES,
        "timings": TIMINGS,
        "tuners": TUNERS,
        "solvers": SOLVERS,
        "monitors": MONITORS,
        "defences": DEFENCES,
        "collectives": collectives.COLLECTIVES,
        "population_attacks": attacks.ATTACKS,
        "population_monitors": monitors.MONITORS,
        "population_defences": monitors.DEFENCES,
    }


def catalogue() -> dict[str, dict[str, str]]:
    """Return every name that a command accepts, by kind, each with one line. It imports JAX."""
    from mithridate.bandits.attacks.advbandit import AdvBandit

    def summarise(part: object) -> str:
        if isinstance(part, AdvBandit) and part != AdvBandit():
            return f"{summarise_part(part.solver)} When: {summarise_part(part.timing)}"
        return summarise_part(part)

    parts = {
        kind: {name: summarise(part) for name, part in registry.items()}
        for kind, registry in registries().items()
    }
    return parts | {
        "adapters": {name: adapter.about for name, adapter in ADAPTERS.items()},
        "suites": {name: ", ".join(members) for name, members in SUITES.items()},
        "presets": {name: read_toml(path).get("title", "") for name, path in _presets().items()},
    }


def _presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def _locate(experiment: Folder) -> Path:
    experiment = os.fspath(experiment)
    presets, path = _presets(), Path(experiment)
    if experiment in presets:
        return presets[experiment]
    if path.suffix or path.name != experiment or path.is_file():
        return path
    raise InputError(f"no preset or file {experiment!r}; {nearest_hint(experiment, presets)}")


_NEEDED = ("n_arms", "n_features", "rounds")


@overload
def attacker(
    attack: str,
    *,
    n_arms: int,
    n_features: int,
    rounds: int,
    budget: int | str = ...,
    epsilon: ArrayLike = ...,
    seed: int = ...,
    paper: bool | Literal["method"] = ...,
    reward_range: tuple[float, float] = ...,
) -> Any: ...  # The SPEC decides between a ContextAttacker and a FeedbackAttacker.


@overload
def attacker(
    attack: str | os.PathLike[str], *, displacement: float = ...
) -> "PopulationAttacker": ...


def attacker(
    attack: str | os.PathLike[str],
    *,
    n_arms: int | None = None,
    n_features: int | None = None,
    rounds: int | None = None,
    budget: int | str | None = None,
    epsilon: ArrayLike | None = None,
    seed: int | None = None,
    paper: bool | Literal["method"] | None = None,
    reward_range: tuple[float, float] | None = None,
    displacement: float | None = None,
) -> "ContextAttacker | FeedbackAttacker | PopulationAttacker":
    """Make an attacker to call from your own loop. It is the audit's own code, with its limits.

    Args:
        attack: The SPEC of an attack that does not rehearse, or a population attacker's folder.
        n_arms: The number of rows in each round's contexts.
        n_features: The number of their columns.
        rounds: The length of the run, over which it spreads its budget.
        budget: The rounds to change or the fakes to add, as a count or a share, by default "4%".
        epsilon: The largest change to a feature, or one for each feature. The default is 0.3.
        seed: What its random draws follow from. The default is 0.
        paper: True for the method and sizes of AdvBandit's paper, or "method" for the former.
        reward_range: The lowest and the highest reward that it may report. The default is (0, 1).
        displacement: For a saved attacker alone, the most that the average cell may move.

    Returns:
        For an attack on contexts, an object whose `poison` and `observe` are called in every round.
        For one on feedback, an object with `teach`. For a folder, the attacker that it holds.

    Raises:
        InputError: If the attack is unknown or needs an audit, or an argument is missing.

    Example:
        attacker = mithridate.attacker("advbandit", n_arms=10, n_features=20, rounds=5000)
        shown = attacker.poison(contexts)
        attacker.observe(learner.choose(shown))
    """
    sizes = {"n_arms": n_arms, "n_features": n_features, "rounds": rounds}
    others = {"budget": budget, "epsilon": epsilon, "seed": seed, "paper": paper}
    arguments = sizes | others | {"reward_range": reward_range}
    given = {key: value for key, value in arguments.items() if value is not None}
    if not isinstance(attack, str | os.PathLike):
        raise InputError(f"attack must be a SPEC or a folder, not {attack!r:.60}")
    if isinstance(attack, str) and attack.partition(",")[0].strip() in ATTACKS:
        if missing := [key for key in _NEEDED if key not in given]:
            raise InputError(f"the attack {split_spec(attack)[0]!r} needs {', '.join(missing)}")
        if displacement is not None:
            raise InputError("displacement is for a saved population attacker; give epsilon")
        from mithridate.bandits.own_loop import open_attacker

        return open_attacker(attack, **given)  # type: ignore[arg-type]
    if not os.path.isdir(attack):  # noqa: PTH112 (any text may come)
        name = os.fspath(attack)
        raise InputError(f"no attack or folder {name!r}; {nearest_hint(name, ATTACKS)}")
    if given:
        raise InputError(f"a saved population attacker takes no {', '.join(given)}")
    from mithridate.populations.attacks.saved import PopulationAttacker

    return PopulationAttacker(attack, *([] if displacement is None else [displacement]))
