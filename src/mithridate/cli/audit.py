"""`mithridate audit`."""

from pathlib import Path
from typing import Annotated

import typer

import mithridate
from mithridate.cli.common import Cluster, Json, Out, Seeds, Workers, present, several


def audit(
    data: Annotated[
        list[str] | None, several("--data", "digits, synthetic, movielens or a path.", "digits")
    ] = None,
    learner: Annotated[
        list[str] | None,
        several("--learner", "NAME,key=value or FILE.py:FACTORY.", "linucb, neural-ucb"),
    ] = None,
    attack: Annotated[
        list[str] | None,
        several("--attack", "An attack, or the suite 'standard' or 'quick'.", "quick"),
    ] = None,
    defence: Annotated[
        list[str] | None, several("--defence", "A defence to compare with none.", "none")
    ] = None,
    monitor: Annotated[
        list[str] | None, several("--monitor", "A monitor, or 'none'.", "all built in")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(metavar="N", help="Rounds in a run.", show_default="2000")
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="4%|200", help="Rounds that may be attacked. Commas: a curve.")
    ] = "4%",
    epsilon: Annotated[
        str, typer.Option(metavar="X", help="Largest change to any feature. Commas: a curve.")
    ] = "0.3",
    protect: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A feature, by name or index, that is out of reach."),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="[COLUMN=]LOW:HIGH", help="Valid values of a feature."),
    ] = None,
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="5%", help="Exit 3 if a worst case loses more of the reward."),
    ] = None,
    seeds: Seeds = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: Out = Path("results/audit"),
    as_json: Json = False,
) -> None:
    """Measure what context poisoning costs bandit learners."""
    result = mithridate.audit(
        data=data,
        learner=learner,
        attack=attack,
        defence=defence,
        monitor=monitor,
        rounds=rounds,
        budget=budget,
        epsilon=epsilon,
        protect=protect,
        ranges=ranges,
        fail_over=fail_over,
        seeds=seeds,
        workers=workers,
        cluster=cluster,
        out=out,
    )
    present(result, out, as_json)
