"""`mithridate.population`."""

import os
from collections.abc import Sequence
from typing import Any

from mithridate.core.names import check_names
from mithridate.jobs.job import Study
from mithridate.plugins.finding import mixed_pieces, split_name
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import load_map
from mithridate.result import Folder, Result, run_experiment


@PopulationSettings.as_keywords
def population(
    map: Folder | Sequence[Folder] | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
    job_timeout: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result:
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

    Example:
        result = mithridate.population("detour-6", attack="search", seeds=3)
        print(result.frame[["attack", "all_right"]])
    """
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


def plan_population(settings: PopulationSettings) -> Study:
    """JAX is imported only once the names are known to be good."""
    check_names(_members(settings.collective), "collective", "collectives")
    check_names(_members(settings.practice), "collective", "collectives", others=["varied"])
    unsaved = [spec for spec in settings.attack or () if not os.path.isdir(spec)]  # noqa: PTH112
    check_names(unsaved, "attack", "population_attacks")
    check_names(settings.defence, "defence", "population_defences")
    check_names(settings.monitor, "monitor", "population_monitors", others=("all", "none"))
    for name in settings.map:
        load_map(name)
    from mithridate.populations.study.plan import PopulationStudy

    return PopulationStudy(settings)


def _members(specs: Sequence[Any]) -> list[str]:
    texts = [split_name(spec).spec for spec in specs if isinstance(spec, str)]
    return [piece for text in texts for piece in mixed_pieces(text)]
