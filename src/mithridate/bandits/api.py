"""`mithridate.audit`."""

from collections.abc import Callable, Sequence
from typing import Any

from mithridate.bandits.settings import AuditSettings
from mithridate.result import Folder, Result, conduct

Spec = str | Callable[..., Any]


def audit(
    data: Folder | Sequence[Folder] | None = None,
    *,
    learner: Spec | Sequence[Spec] | None = None,
    attack: Spec | Sequence[Spec] | None = None,
    defence: str | Sequence[str] | None = None,
    monitor: Spec | Sequence[Spec] | None = None,
    rounds: int | None = None,
    budget: int | str | Sequence[int | str] | None = None,
    epsilon: float | str | Sequence[float] | None = None,
    protect: int | str | Sequence[int | str] | None = None,
    ranges: str | Sequence[str] | None = None,
    fail_over: float | str | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    out: Folder | None = None,
    quiet: bool = False,
) -> Result:
    """Measure what context poisoning costs bandit learners.

    The arguments are the options of `mithridate audit`, and None means that option's default. A
    learner, attack or monitor may also be a factory itself. Nothing is kept on disk without `out`.
    """
    settings = AuditSettings.parse(
        {
            "data": data,
            "learner": learner,
            "attack": attack,
            "defence": defence,
            "monitor": monitor,
            "rounds": rounds,
            "budget": budget,
            "epsilon": epsilon,
            "protect": protect,
            "ranges": ranges,
            "fail_over": fail_over,
            "seeds": seeds,
        }
    )
    # Imported late, so that a bad number is refused before JAX loads.
    from mithridate.bandits.study import plan

    return conduct(plan(settings), out=out, workers=workers, cluster=cluster, quiet=quiet)
