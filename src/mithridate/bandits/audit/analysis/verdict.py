"""The verdict: each learner's worst case for every harm, and which learner to ship."""

from collections.abc import Sequence

from mithridate.bandits.audit.analysis.candidates import Candidates
from mithridate.bandits.audit.analysis.rows import channel_of, harm_figures
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.core.access import BLACK_BOX
from mithridate.core.harms import Harm
from mithridate.verdict.candidates import Attempt, Candidate, worst_of
from mithridate.verdict.ranking import Lead, leads, ranked
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import (
    NOT_SEARCHED,
    Case,
    Cell,
    HarmCase,
    Player,
    PlayerComparison,
    Ranked,
    Verdict,
)
from mithridate.verdict.wording import CAVEAT


def verdicts(by_threat: Candidates, seeds: Seeds, scope: Scope) -> list[Verdict]:
    """One for each data set, length, epsilon and budget."""
    harm, scenes = scope.settings.harm, dict[Cell, list[Candidate[Cell]]]()
    for cell, candidate in by_threat.items():
        scenes.setdefault(cell._replace(learner="", defence=""), []).append(candidate)
    return [
        Verdict(
            data=scene.data,
            rounds=scene.rounds,
            epsilon=scene.epsilon,
            budget=scene.budget,
            history=scope.data[scene.data].history,
            ranking=[_ranked(rank, one, seeds, scope) for rank, one in enumerate(order, 1)],
            comparisons=_comparisons(list(leads(order, harm)), seeds, scope),
            caveat=CAVEAT,
        )
        for scene, rivals in scenes.items()
        if (order := ranked(rivals, harm))
    ]


def _comparisons(pairs: Sequence[Lead[Cell]], seeds: Seeds, scope: Scope) -> list[PlayerComparison]:
    def clean(cell: Cell) -> Samples:
        return Samples.of(seeds[cell.clean], "reward")

    return [
        PlayerComparison(
            ahead=_player(ahead),
            behind=_player(behind),
            lead=lead,
            outcome=outcome,
            clean_lead=clean(ahead).less(clean(behind)).estimate(scope.looks * len(pairs)),
        )
        for ahead, behind, lead, outcome in pairs
    ]


def _player(cell: Cell) -> Player:
    return Player(learner=cell.learner, defence=cell.defence)


def _ranked(rank: int, candidate: Candidate[Cell], seeds: Seeds, scope: Scope) -> Ranked:
    attempts, main = candidate.attempts, scope.settings.harm
    cases = {harm: _case(attempts, harm, seeds, scope) for harm in candidate.wholes}

    def worst(some: Sequence[Attempt[Cell]]) -> Case:
        """One loss has one interval, so the worst of all keeps its own."""
        is_among = any(attempt.attack == cases[main].worst_attack for attempt in some)
        return cases[main] if is_among else _case(some, main, seeds, scope)

    by_channel: dict[str, list[Attempt[Cell]]] = {}
    for attempt in attempts:
        if channel := channel_of(seeds[attempt.key]):
            by_channel.setdefault(channel, []).append(attempt)
    black_boxes = [attempt for attempt in attempts if scope.access[attempt.attack] == BLACK_BOX]
    return Ranked.of(
        _player(attempts[0].key),
        cases[main],
        scope.breaks.get(attempts[0].key._replace(attack=""), NOT_SEARCHED),
        rank=rank,
        runs_missing=candidate.missing,
        doubts=[lack.reason for lack in candidate.evidence.lacks] if candidate.evidence else [],
        is_void=bool(candidate.evidence and candidate.evidence.void),
        control=candidate.control if candidate.evidence and candidate.evidence.control else None,
        harms={h: HarmCase.of(case, candidate.worst_case(h)) for h, case in cases.items()},
        channels={name: worst(held) for name, held in by_channel.items()},
        black_box=worst(black_boxes) if black_boxes else None,
        goal=cases.get("exposure"),
    )


def _case(attempts: Sequence[Attempt[Cell]], harm: Harm, seeds: Seeds, scope: Scope) -> Case:
    attempt, taken, comparisons = worst_of(attempts, harm, scope.looks)
    runs = seeds[attempt.key]
    return Case.of(
        harm_figures(attempt.key, runs, scope, comparisons, {harm: taken}),
        worst_attack=attempt.attack,
        access=scope.access[attempt.attack],
        channel=channel_of(runs),
        attacks_tried=len(attempts),
        clean_reward=runs["clean_reward"].mean(),
    )
