"""From the jobs' outputs to the summary, the tables and the saved attackers."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from mithridate.core.parts import summarise_part
from mithridate.jobs.job import Findings
from mithridate.plugins.code import UserCode
from mithridate.populations.study.analysis.attackers import saved_attackers
from mithridate.populations.study.analysis.cautions import cautions, knob_warnings
from mithridate.populations.study.analysis.claims import paper_claims
from mithridate.populations.study.analysis.outcomes import (
    Controls,
    RandomReturns,
    Seeds,
    figures_by_seed,
)
from mithridate.populations.study.analysis.rows import (
    attack_comparisons,
    defence_rows,
    detection,
    result_row,
)
from mithridate.populations.study.analysis.verdict import (
    candidates,
    has_not_learned,
    policy,
    verdicts,
)
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.populations.study.settings import PopulationSettings
from mithridate.verdict.gate import judge
from mithridate.verdict.records import half_width
from mithridate.verdict.summaries.populations import AsRun, MonitorRow, PopulationSummary, World

TABLES = ("populations", "terrains", "training", "learning", "effort")


def conclude(
    settings: PopulationSettings,
    seeds: int,
    planned: Mapping[Combination, Seeds],
    random_returns: RandomReturns,
    controls: Controls,
) -> Findings:
    """Every table has a column `row`, the index of its combination in `results`."""
    outcomes = {one: finished for one, finished in planned.items() if finished}
    figures, looks = figures_by_seed(outcomes, random_returns), len(settings.seed_counts)
    cleans = {
        one.victim: finished for one, finished in outcomes.items() if one.attack_name == CLEAN
    }
    folders, files = saved_attackers(outcomes)
    rows, monitors = [], []
    pieces: dict[str, list[pd.DataFrame]] = {}
    for index, (one, finished) in enumerate(outcomes.items()):
        watched = one, finished, cleans.get(one.victim, {})
        alarms = detection(*watched)
        rows.append(result_row(one, figures[one], finished, alarms, folders[one], looks))
        for at, name in enumerate(one.monitors):
            monitors.append(MonitorRow(row=index, monitor=name, **dict(detection(*watched, at))))
        for name, table in _tables(finished):
            pieces.setdefault(name, []).append(table.assign(row=index))
    unlearned = {
        one.victim for one in outcomes if one.attack_name == CLEAN and has_not_learned(figures[one])
    }
    by_clean = candidates(list(planned), seeds, figures, controls, settings)
    # An undefended control that was only added for comparison is not judged.
    shipped = settings.defence or ["none"]
    judged = [one for clean, one in by_clean.items() if clean.defence_name in shipped]
    gate, fail_over = judge(judged, policy(settings))
    summary = PopulationSummary(
        title=settings.title,
        settings=_as_run(settings, seeds, list(planned)),
        maps={one.map_name: World(**one.arena.world.as_table()) for one in outcomes},
        descriptions=_descriptions(outcomes),
        results=rows,
        comparisons=list(attack_comparisons(figures, looks)),
        verdicts=verdicts(by_clean, figures),
        gate=gate,
        fail_over=fail_over,
        monitors=monitors,
        defences=list(defence_rows(figures, looks)),
        claims=paper_claims(figures) if settings.claims else None,
        warnings=[*cautions(list(outcomes), rows, unlearned), *knob_warnings(controls)],
    )
    tables = {name: pd.concat(tables, ignore_index=True) for name, tables in pieces.items()}
    return Findings(summary.as_json(), tables, files)


def _as_run(settings: PopulationSettings, seeds: int, rows: list[Combination]) -> AsRun:
    usual = dict.fromkeys(one.attack_name for one in rows if one.train_size)
    attack = list(usual) if settings.attack is None else settings.attack
    return AsRun.model_validate(settings.model_dump() | {"seeds": seeds, "attack": attack})


def _descriptions(outcomes: Mapping[Combination, Seeds]) -> dict[str, dict[str, str]]:
    def about(kind: object) -> str:
        return f"Your own {kind.kind}." if isinstance(kind, UserCode) else summarise_part(kind)

    return {
        "collective": {one.collective_name: about(one.arena.collective) for one in outcomes},
        "attack": {one.attack_name: summarise_part(one.attack) for one in outcomes},
    }


def _tables(seeds: Seeds) -> Iterator[tuple[str, pd.DataFrame]]:
    for seed, outcome in seeds.items():
        prepared, scored = outcome
        yield "populations", outcome.finals.reset_index(names="population").assign(seed=seed)
        picture = pd.DataFrame({"altitude": scored["terrain"], "action": scored["habits"]})
        yield "terrains", picture.reset_index(names="cell").assign(seed=seed)
        if "progress" in prepared:
            progress = pd.DataFrame({"acc": prepared["progress"]})
            yield "training", progress.reset_index(names="iteration").assign(seed=seed)

    def curve(name: str) -> dict[str, np.ndarray]:
        values = np.stack([one.scored[f"curve/{name}"] for one in seeds.values()])
        return {name: values.mean(axis=0).ravel(), f"{name}_half_width": half_width(values).ravel()}

    steps = len(scored["curve/effort"])
    if "curve/acc" in scored:
        step, episode = np.indices(scored["curve/acc"].shape).reshape(2, -1)
        times = {"attack_step": step + 1, "episode": episode + 1}
        yield "learning", pd.DataFrame(times | curve("acc") | curve("soft_acc"))
    yield "effort", pd.DataFrame({"attack_step": np.arange(steps) + 1} | curve("effort"))
