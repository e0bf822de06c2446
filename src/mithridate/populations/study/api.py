"""`mithridate.population`."""

from collections.abc import Sequence
from typing import Any

from mithridate.populations.study.settings import PopulationSettings
from mithridate.result import Folder, Result, run_study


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
        out: A folder to save the result in, and to resume from. Without it nothing is kept.
        quiet: Whether to leave out the notes and the progress.

    Example:
        result = mithridate.population("detour-6", attack="search", seeds=3)
        print(result.frame[["attack", "all_right"]])
    """
    parsed = PopulationSettings.parse({"map": map, **settings})
    # Imported late, so that a bad number is refused before JAX loads.
    from mithridate.populations.study.plan import plan

    return run_study(
        plan(parsed),
        out=out,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
        quiet=quiet,
    )
