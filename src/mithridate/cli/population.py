"""`mithridate population`."""

from pathlib import Path
from typing import Annotated

import typer

import mithridate
from mithridate.cli.common import Cluster, Json, Out, Seeds, Workers, present, several


def population(
    grid: Annotated[
        list[str] | None, several("--map", "paper, detour-N or FILE.toml.", "paper", "MAP")
    ] = None,
    collective: Annotated[
        list[str] | None, several("--collective", "implicit, swarm or true.", "implicit")
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="N", help="Agents in a population. Commas: several sizes.")
    ] = "3",
    attack: Annotated[
        list[str] | None,
        several("--attack", "An attack, or the folder of a saved attacker.", "cep"),
    ] = None,
    train_size: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Train on populations of this size.", show_default="each --size"
        ),
    ] = None,
    attack_steps: Annotated[
        int | None, typer.Option(metavar="N", help="Changes to the terrain.", show_default="15")
    ] = None,
    populations: Annotated[
        int | None,
        typer.Option(metavar="N", help="Fresh populations to score a seed on.", show_default="20"),
    ] = None,
    seeds: Seeds = None,
    workers: Workers = None,
    cluster: Cluster = None,
    out: Out = Path("results/population"),
    as_json: Json = False,
) -> None:
    """Measure how far reshaping the terrain steers a population of learners."""
    result = mithridate.population(
        map=grid,
        collective=collective,
        size=size,
        attack=attack,
        train_size=train_size,
        attack_steps=attack_steps,
        populations=populations,
        seeds=seeds,
        workers=workers,
        cluster=cluster,
        out=out,
    )
    present(result, out, as_json)
