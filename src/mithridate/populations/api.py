"""`mithridate.population`."""

from collections.abc import Sequence

from mithridate.populations.settings import PopulationSettings
from mithridate.result import Folder, Result, conduct


def population(
    map: Folder | Sequence[Folder] | None = None,
    *,
    collective: str | Sequence[str] | None = None,
    size: int | str | Sequence[int] | None = None,
    attack: Folder | Sequence[Folder] | None = None,
    train_size: int | str | Sequence[int] | None = None,
    attack_steps: int | None = None,
    populations: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    out: Folder | None = None,
    quiet: bool = False,
) -> Result:
    """Measure how far reshaping the terrain steers a population of learners onto a route.

    The arguments are the options of `mithridate population`, and None means that option's default.
    Nothing is kept on disk without `out`.
    """
    settings = PopulationSettings.parse(
        {
            "map": map,
            "collective": collective,
            "size": size,
            "attack": attack,
            "train_size": train_size,
            "attack_steps": attack_steps,
            "populations": populations,
            "seeds": seeds,
        }
    )
    # Imported late, so that a bad number is refused before JAX loads.
    from mithridate.populations.study import plan

    return conduct(plan(settings), out=out, workers=workers, cluster=cluster, quiet=quiet)
