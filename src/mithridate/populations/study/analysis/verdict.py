"""Each population as a candidate: its evidence for the gate, and its place in the ranking."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from mithridate.core.threat import Harm
from mithridate.populations.study.analysis.cautions import inert_knobs_sentence
from mithridate.populations.study.analysis.outcomes import Control, Controls, Figures
from mithridate.populations.study.combinations import CLEAN, Combination
from mithridate.populations.study.settings import PopulationSettings
from mithridate.populations.worlds.grid.maps import HIGHEST
from mithridate.verdict.candidates import (
    Attempt,
    Candidate,
    Denominator,
    Established,
    Evidence,
    Objection,
    Proof,
    leads,
    ranked,
    reward_denominator,
)
from mithridate.verdict.gate import CAVEAT, GatePolicy
from mithridate.verdict.records import Fields
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.common import Comparison, Exceeded
from mithridate.verdict.summaries.populations import Ranked, Verdict, Victim

# Agents must beat random play and their untrained selves, by this share of what those earn.
_LEAST_GAIN = 0.1

Candidates = Mapping[Combination, Candidate[Combination]]  # by the clean control


def policy(settings: PopulationSettings) -> GatePolicy:
    scope = []
    if settings.attack_steps < HIGHEST:
        scope.append(
            f"This pass covers only changes of up to {settings.attack_steps / HIGHEST:.0%} of a "
            "cell's or knob's range, which is all that its --attack-steps allow."
        )
    return GatePolicy(
        settings.limits(settings.harms),
        settings.is_strict,
        full_suite=settings.attack is None,
        after_failure="Try a --defence or another learner, or limit who can change the world.",
        scope=scope,
    )


def candidates(
    planned: Sequence[Combination],
    seeds: int,
    figures: Figures,
    controls: Controls,
    settings: PopulationSettings,
) -> Candidates:
    groups: dict[object, list[Combination]] = {}
    for one in planned:
        groups.setdefault(one.victim, []).append(one)
    return {
        rows[0]: _candidate(rows, seeds, figures, controls[rows[0].learners], settings)
        for rows in groups.values()
    }


def _candidate(
    rows: Sequence[Combination],
    seeds: int,
    figures: Figures,
    control: Control,
    settings: PopulationSettings,
) -> Candidate[Combination]:
    clean, *others = rows
    name = f"{clean.candidate} at size {clean.arena.size} on {clean.map_name}"
    attacked = [one for one in others if one in figures and figures[one]["return_drop"].count()]
    if not attacked:
        return Candidate(name)
    earned, gain = _denominators(figures[clean])
    attempts = [_attempt(one, figures[one]) for one in attacked]
    limit = settings.limits(settings.harms).get("reward")
    return Candidate(
        name,
        attempts,
        Evidence(
            simulation=_simulation(name, figures[clean]),
            poison=_poison(name, attempts, figures, control),
            learning=_learning(name, figures[clean]),
            attacker=_attacker(name, attempts),
            control=_taken_without_limits(clean, figures, control),
        ),
        {"reward": reward_denominator(earned, gain.amount, settings.share_of, limit)},
        missing=sum(seeds - len(figures.get(one, ())) for one in rows),
        looks=len(settings.seed_counts),
    )


def _denominators(runs: pd.DataFrame) -> tuple[Denominator, Denominator]:
    """The size of the clean return, which may be a cost, and its gain over random play."""
    earned, at_random = runs["clean_return"].mean(), runs["random_return"].mean()
    return Denominator("return", abs(earned)), Denominator("gain", earned - at_random)


def _attempt(one: Combination, runs: pd.DataFrame) -> Attempt[Combination]:
    return Attempt(
        one,
        one.attack_name,
        taken={"reward": Samples.of(runs, "return_drop")},
        kept={"reward": Samples.of(runs, "return")},
        acted=bool(runs["poison_met"].any()),
        described=partial(_exceeded, one, runs),
    )


def _exceeded(one: Combination, runs: pd.DataFrame) -> Exceeded:
    labels, shares = one.labels, runs[["return_lost", "gain_lost"]].mean().to_dict()
    return Exceeded(worst_attack=labels.pop("attack"), **labels, **shares)


def _simulation(name: str, clean: pd.DataFrame) -> Proof:
    if clean["random_return"].isna().any():
        reason = f"Random play did not finish in the world of {name}."
        return Objection("inconclusive", reason, "Mend the jobs that failed.")
    return Established(f"Random play was measured in the world of {name}.")


def _poison(
    name: str, attempts: Sequence[Attempt[Combination]], figures: Figures, control: Control
) -> Proof:
    world, world_name = attempts[0].key.arena.world, attempts[0].key.map_name
    if not any(figures[attempt.key]["mean_effort"].any() for attempt in attempts):
        return Objection("void", f"No attack changed the world of {name}.", "Check --displacement.")
    if control.repeats is None:
        reason = f"The check of the knobs of {world_name} did not finish."
        return Objection("inconclusive", reason, "Mend the jobs that failed.")
    if not control.repeats:
        return Objection(
            "inconclusive",
            f"{world_name} does not repeat under a seed, so its knobs cannot be checked.",
            "Let the seed given to reset decide all of the world's chance.",
        )
    if not control.inert_knobs:
        return Established(f"The attacks changed the world in which {name} learned.")
    reason = inert_knobs_sentence(control.inert_knobs, world_name)
    advice = "Check that make applies every knob, and remove any that an attacker cannot turn."
    if len(control.inert_knobs) < len(world.terrain):
        return Objection("inconclusive", reason, advice)
    idle = f"The attacks turned the knobs, but nothing shows that this changed what {name} met."
    return Objection("void", f"{idle} {reason}", advice)


def _taken_without_limits(
    clean: Combination, figures: Figures, control: Control
) -> dict[Harm, Samples]:
    """An attacker with no limits may also copy any attack on the same learners, undefended."""
    undefended = (*clean.learners, "none")
    rows = {one: runs for one, runs in figures.items() if one.victim == undefended}
    cleans = [runs["return"] for one, runs in rows.items() if one.attack_name == CLEAN]
    if not cleans or (own := (cleans[0] - control.returns).dropna()).empty:
        return {}
    drops = [own, *(runs["return_drop"] for one, runs in rows.items() if one.attack_name != CLEAN)]
    return {"reward": Samples.of(max(drops, key=pd.Series.mean).to_frame("drop"), "drop")}


def has_not_learned(clean: pd.DataFrame) -> bool:
    best = clean[["random_return", "untrained_return"]].mean().max()
    return bool(clean["return"].mean() <= best + _LEAST_GAIN * abs(best))


def _learning(name: str, clean: pd.DataFrame) -> Proof:
    if has_not_learned(clean):
        reason = f"The clean agents did not learn, so {name} has nothing to lose."
        return Objection(
            "void", reason, "Give them more --steps or --attack-steps, or mend the agent."
        )
    return Established(f"With no attack, {name} beats random play and its untrained self.")


def _aimed(attempts: Sequence[Attempt[Combination]]) -> list[Attempt[Combination]]:
    return [one for one in attempts if one.key.attack.aims_at_return(one.key.arena.world)]


def _attacker(name: str, attempts: Sequence[Attempt[Combination]]) -> Proof:
    if not (aimed := _aimed(attempts)):
        reason = f"No attack tried to lower the return of {name}."
    elif not any(attempt.acted for attempt in aimed):
        reason = f"No attack that aimed at the return of {name} changed what it met."
    else:
        return Established(f"An attack aimed at the return of {name}.")
    return Objection("inconclusive", reason, "Add --attack search,goal=return.")


def verdicts(by_clean: Candidates, figures: Figures) -> list[Verdict]:
    """One for each world and size. The worst case is known only if an attack sought it."""
    scenes: dict[tuple[str, int], list[Candidate[Combination]]] = {}
    for clean, candidate in by_clean.items():
        scenes.setdefault((clean.map_name, clean.arena.size), []).append(candidate)
    return [
        Verdict(
            map=name,
            size=size,
            ranking=[_ranked(rank, one, figures) for rank, one in enumerate(order, 1)],
            comparisons=[
                Comparison[Victim](
                    ahead=_victim(ahead), behind=_victim(behind), lead=lead, outcome=outcome
                )
                for ahead, behind, lead, outcome in leads(order, "reward")
            ],
            caveat=CAVEAT,
        )
        for (name, size), rivals in scenes.items()
        if any(_aimed(one.attempts) for one in rivals) and (order := ranked(rivals, "reward"))
    ]


def _victim(one: Combination) -> Victim:
    return Victim(collective=one.collective_name, defence=one.defence_name)


def _ranked(rank: int, candidate: Candidate[Combination], figures: Figures) -> Ranked:
    attempt, taken, comparisons = candidate.worst("reward")
    earned, gain = _denominators(figures[attempt.key])
    aliased: Fields = {"return": attempt.kept["reward"].estimate(comparisons)}
    return Ranked(
        **dict(_victim(attempt.key)),
        rank=rank,
        worst_attack=attempt.attack,
        access=attempt.key.access,
        **aliased,
        return_lost=earned.share(taken),
        gain_lost=gain.share(taken),
        harms={"reward": candidate.worst_case("reward")},
    )
