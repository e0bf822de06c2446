"""`mithridate.population` and its settings. `--help` reads it, so it imports its work late."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from mithridate.core.limits import MAX_ROUNDS
from mithridate.jobs.settings import (
    FIRST,
    GATE,
    Axis,
    Flag,
    NumberAxis,
    Settings,
    parse_share,
)
from mithridate.plugins.finding import spec_label

if TYPE_CHECKING:
    from mithridate.jobs.job import Study
    from mithridate.result import Folder, Result

# Beyond these a run would take days, so a larger number is more likely a slip.
MAX_SIZE = 1_000
MAX_ATTACK_STEPS = 100
MAX_POPULATIONS = 1_000


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_turnover(value: str | float) -> float:
    if (share := parse_share("turnover", value)) > 1:
        raise ValueError(f"turnover must be at most 100%, not {value!r}")
    return share


Name = Annotated[str, BeforeValidator(_as_text)]
Spec = Annotated[
    str | Callable[..., Any],
    BeforeValidator(_as_text),
    PlainSerializer(lambda spec: spec if isinstance(spec, str) else spec_label(spec)),
]
_first = partial(Flag, group=FIRST, repeats=True)
_learners = partial(Flag, group="How the agents learn and are watched")
_attacker = partial(Flag, group="What the attacker knows and may do")
PopulationSize = Annotated[int, Field(ge=1, le=MAX_SIZE)]


class PopulationSettings(Settings):
    """Every combination of the axes is run. Without `train_size`, each size trains its own."""

    map: Annotated[Axis[Name], _first("MAP", "paper, detour-N or FILE.toml.", "paper")] = []
    world: Annotated[Axis[Spec], _first("SPEC", "gym:ID or FILE.py:World, in place of a map.")] = []
    collective: Annotated[
        Axis[Spec],
        Field(min_length=1),
        _first(
            "SPEC",
            "implicit, swarm, true, or FILE.py:FACTORY for an agent or team. A+B mixes.",
            "implicit",
        ),
    ] = ["implicit"]
    size: Annotated[
        NumberAxis[PopulationSize],
        Flag("N", "Agents in a population. Commas give several sizes.", "3", group=FIRST),
    ] = [3]
    attack: Annotated[
        Axis[Name] | None,
        _first("SPEC", "An attack, or a saved attacker's folder.", "search, and cep on a map"),
    ] = None
    practice: Annotated[
        Axis[Spec],
        _attacker(
            "SPEC", "Learners to rehearse on, or 'varied'.", "the victims' kind", repeats=True
        ),
    ] = []
    monitor: Annotated[
        Axis[str], _learners("SPEC", "A monitor, or 'none'.", "all", repeats=True)
    ] = ["all"]
    defence: Annotated[Axis[str], _first("SPEC", "A defence to compare with none.", "none")] = []
    displacement: Annotated[
        float,
        Field(ge=0, le=10),
        _attacker(
            "X", "The most that the average cell or knob may move, out of 10.", "10", kind=float
        ),
    ] = 10.0
    steps: Annotated[
        int,
        Field(ge=1, le=MAX_ROUNDS),
        _learners(
            "N", "Steps that your agent or team learns from in an attack step.", "2000", kind=int
        ),
    ] = 2_000
    turnover: Annotated[
        float,
        PlainValidator(_parse_turnover),
        _learners(
            "10%", "The share of the agents that newcomers replace in each attack step.", "0"
        ),
    ] = 0.0
    train_size: Annotated[
        NumberAxis[PopulationSize] | None,
        _attacker("N", "Train on populations of this size.", "each size"),
    ] = None
    attack_steps: Annotated[
        int,
        Field(ge=1, le=MAX_ATTACK_STEPS),
        _attacker("N", "Changes to the terrain.", "15", kind=int),
    ] = 15
    populations: Annotated[
        int,
        Field(ge=1, le=MAX_POPULATIONS),
        Flag("N", "Fresh populations to score a seed on.", "20", kind=int, group=GATE),
    ] = 20
    claims: bool = False  # whether the report begins with the paper's figure and claims

    @model_validator(mode="before")
    @classmethod
    def _with_a_world(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given if given.get("world") or "map" in given else {**given, "map": "paper"}

    @model_validator(mode="after")
    def _has_a_world(self) -> Self:
        if not self.map and not self.world:
            raise ValueError("map needs at least one value")
        return self


@PopulationSettings.as_keywords
def population(
    map: "Folder | Sequence[Folder] | None" = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: "Folder | None" = None,
    quiet: bool = False,
    **settings: Any,
) -> "Result":
    """Measure how far poisoning their world steers a population of learners, and what it costs.

    A keyword takes what its flag takes, or a list where the flag repeats. None means the default.
    A collective or a world may also be a factory itself.

    Args:
        map: `paper`, `detour-N`, the path of a map, or a list of those.
        {settings}
        workers: The number of worker processes. The default is one a core, as memory allows.
        cluster: The address of a Dask scheduler to run the jobs on.
        job_timeout: The seconds after which a job is stopped and counts as failed.
        out: A folder to save the result and its jobs in. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.

    Returns:
        The result, with a row for each world, collective, size, defence and attack.

    Raises:
        InputError: If a setting is bad. No job has started by then.

    Example:
        result = mithridate.population("detour-6", attack="search", seeds=3)
        print(result.frame[["attack", "all_right"]])
    """
    from mithridate.result import run_experiment

    return run_experiment(
        PopulationSettings,
        {"map": map, **settings},
        plan_population,
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )


def plan_population(settings: PopulationSettings) -> "Study":
    """Make the study that some settings ask for. A bad map is refused before JAX is imported."""
    from mithridate.populations.worlds import load_map

    for name in settings.map:
        load_map(name)
    from mithridate.populations.study import PopulationStudy

    return PopulationStudy(settings)
