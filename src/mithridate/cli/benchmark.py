"""`mithridate benchmark`."""

import json
from typing import Annotated

import typer

from mithridate.cli.common import (
    Cluster,
    JobTimeout,
    Json,
    Out,
    Resume,
    Workers,
    folder_for,
    present,
)

_Specs = list[str] | None


def benchmark(
    learner: Annotated[
        _Specs, typer.Option(metavar="[NAME=]SPEC", help="A learner to enter. Repeat for several.")
    ] = None,
    attack: Annotated[
        _Specs, typer.Option(metavar="[NAME=]SPEC", help="An attack to enter. Repeat for several.")
    ] = None,
    defence: Annotated[
        _Specs,
        typer.Option(
            metavar="SPEC[+SPEC]",
            help="A defence to enter, before each --learner or else before linucb.",
        ),
    ] = None,
    number: Annotated[
        int | None, typer.Option(metavar="N", help="Which benchmark.", show_default="the newest")
    ] = None,
    resume: Resume = None,
    workers: Workers = None,
    cluster: Cluster = None,
    job_timeout: JobTimeout = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show the leaderboards, or rank your own learner, attack or defence."""
    from mithridate.bandits.benchmark.api import BenchmarkSettings, plan_benchmark
    from mithridate.bandits.benchmark.definition import NEWEST, open_benchmark
    from mithridate.bandits.benchmark.ranking import ranked
    from mithridate.experiments.folder import seal
    from mithridate.experiments.jobs import Findings
    from mithridate.result import Result, run_experiment, table_text

    number = NEWEST if number is None else number
    if not (learner or attack or defence):
        result = Result(seal(Findings(ranked(open_benchmark(number)).as_json(), {})))
        print(json.dumps(result.summary, indent=1) if as_json else table_text(result))
        return
    given = {"number": number, "learner": learner, "attack": attack, "defence": defence}
    folder = folder_for(out, "benchmark")
    result = run_experiment(
        BenchmarkSettings,
        {**given, "resume": resume},
        plan_benchmark,
        out=folder,
        workers=workers,
        cluster=cluster,
        job_timeout=job_timeout,
    )
    present(result, folder, as_json)
