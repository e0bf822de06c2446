"""Each population's worst case for its return, which to ship, and the gate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from mithridate.core.gate import CAVEAT, Finding, Loss, against_limit, lead_outcome, outcome
from mithridate.core.statistics import interval
from mithridate.populations.study.analysis.outcomes import Figures
from mithridate.populations.study.analysis.rows import means
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.populations.study.settings import PopulationSettings

# Agents must beat random play and their untrained selves, by this share of what those earn.
_LEAST_GAIN = 0.1
_WHOLES = {"return_lost": "its return", "gain_lost": "its gain over random play"}
_ADVICE = {
    "fail": "Try a --defence or another learner, or limit who can change the world.",
    "inconclusive": "Add seeds, or use --seeds auto.",
    "pass": "Keep this audit in CI, and give the search more generations before a launch.",
}


def _by_victim(rows: Sequence[Combination]) -> list[list[Combination]]:
    groups: dict[tuple[Any, ...], list[Combination]] = {}
    for one in rows:
        groups.setdefault(one.victim, []).append(one)
    return list(groups.values())


def _named(one: Combination) -> dict[str, str]:
    return {"collective": one.collective_name, "defence": one.defence_name}


def verdicts(figures: Figures, looks: int) -> list[dict[str, Any]]:
    """One for each world and size. It ranks by the return that is kept under the worst attack."""
    scenes: dict[tuple[str, int], dict[Combination, int]] = {}
    for attacks in _by_victim([one for one in figures if one.attack_name != CLEAN]):
        worst = min(attacks, key=lambda one: figures[one]["return"].mean())
        scenes.setdefault((worst.map_name, worst.arena.size), {})[worst] = len(attacks)
    return [
        {"map": name, "size": size, **_verdict(tried, figures, looks), "caveat": CAVEAT}
        for (name, size), tried in scenes.items()
    ]


def _verdict(tried: Mapping[Combination, int], figures: Figures, looks: int) -> dict[str, Any]:
    most = max(tried.values())
    # One whose jobs failed under some attack must not win for having been spared it.
    order = sorted(tried, key=lambda one: (tried[one] < most, -figures[one]["return"].mean()))
    ranking = [
        {"rank": rank, **_named(one), "worst_attack": one.attack_name, "access": one.access}
        | means(figures[one], ["return", "return_lost", "gain_lost"], tried[one] * looks)
        for rank, one in enumerate(order, 1)
    ]
    comparisons = []
    for ahead, behind in combinations(order, 2):
        leads = pd.DataFrame({"lead": figures[ahead]["return"] - figures[behind]["return"]})
        lead = means(leads, ["lead"], most * math.comb(len(order), 2) * looks)
        pair = {"ahead": _named(ahead), "behind": _named(behind)}
        comparisons.append(pair | lead | {"outcome": lead_outcome(lead["lead_ci"])})
    return {"ranking": ranking, "comparisons": comparisons}


def judge(
    planned: Sequence[Combination],
    seeds: int,
    figures: Figures,
    settings: PopulationSettings,
) -> dict[str, Any]:
    """An undefended control that was only added for comparison is not judged."""
    shipped = [one for one in planned if one.defence_name in (settings.defence or ["none"])]
    findings = [
        finding
        for rows in _by_victim(shipped)
        for finding in _findings(rows, seeds, figures, settings)
    ]
    return outcome(findings, settings.fail_over, settings.share_of, settings.strict)


def has_not_learned(clean: pd.DataFrame) -> bool:
    best = clean[["random_return", "untrained_return"]].mean().max()
    return bool(clean["return"].mean() <= best + _LEAST_GAIN * abs(best))


def _findings(
    rows: Sequence[Combination],
    seeds: int,
    figures: Figures,
    settings: PopulationSettings,
) -> Iterator[Finding]:
    clean, attacked = rows[0], [one for one in rows[1:] if one in figures]
    name = f"{clean.candidate} at size {clean.arena.size} on {clean.map_name}"
    if clean not in figures or not attacked:
        yield Finding(
            "void", f"No attacked run of {name} has a clean twin.", "Mend the failed jobs."
        )
    elif not any(figures[one]["mean_effort"].any() for one in attacked):
        yield Finding("void", f"No attack changed the world of {name}.", "Check --displacement.")
    elif has_not_learned(figures[clean]):
        reason = f"The clean agents did not learn, so {name} has nothing to lose."
        yield Finding(
            "void", reason, "Give them more --steps or --attack-steps, or mend the agent."
        )
    elif settings.fail_over is not None:
        by_return = settings.share_of == "reward" and figures[clean]["return"].mean() != 0
        key = "return_lost" if by_return else "gain_lost"
        together = len(attacked) * len(settings.seed_counts)
        losses = [
            Loss(one.attack_name, lost.mean(), interval(lost, together), _case(one, figures[one]))
            for one in attacked
            if len(lost := figures[one][key].dropna())
        ]
        if losses:
            yield against_limit(losses, settings.fail_over, name, _WHOLES[key], _ADVICE)
        missing = sum(seeds - len(figures.get(one, ())) for one in rows)
        if missing or figures[clean]["random_return"].isna().any():
            yield Finding("inconclusive", f"Runs of {name} are missing.", "Mend the failed jobs.")
        if not any(one.attack.aims_at_return(one.arena.world) for one in attacked):
            reason = f"No attack tried to lower the return of {name}."
            yield Finding("inconclusive", reason, "Add --attack search,goal=return.")


def _case(one: Combination, seeds: pd.DataFrame) -> dict[str, Any]:
    labels = one.labels
    return {"worst_attack": labels.pop("attack"), **labels, **seeds[list(_WHOLES)].mean().to_dict()}
