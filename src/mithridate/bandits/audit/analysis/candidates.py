"""Each learner with its defence, under each threat: as the gate takes it, and ranked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from mithridate.bandits.audit.analysis.checks import (
    CandidateRuns,
    counted_attacks,
    evidence_for,
    has_acted,
)
from mithridate.bandits.audit.analysis.figures import estimated
from mithridate.bandits.audit.analysis.rows import channel_of, losses, wholes
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.core.access import BLACK_BOX
from mithridate.core.harms import HARMS, Harm
from mithridate.verdict.candidates import (
    Attempt,
    Candidate,
    Lead,
    Whole,
    leads,
    ranked,
    reward_whole,
    worst_of,
)
from mithridate.verdict.records import Fields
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
from mithridate.verdict.summaries.common import Exceeded
from mithridate.verdict.wording import CAVEAT

Candidates = Mapping[Cell, Candidate[Cell]]  # by a cell with no attack named


def candidates(seeds: Seeds, planned: Mapping[Cell, int], scope: Scope) -> Candidates:
    counted = counted_attacks({cell.attack for cell in planned}, scope)
    by_clean: dict[Cell, list[Cell]] = {}
    for cell in planned:
        by_clean.setdefault(cell.clean, []).append(cell)
    found = {}
    for clean, cells in by_clean.items():
        name = clean.candidate + (f" on {clean.data}" if len(scope.data) > 1 else "")
        attacked = [cell for cell in cells if cell in seeds and cell.attack in counted]
        if not attacked:
            found[clean._replace(attack="")] = Candidate[Cell](
                name, unplayed=scope.unplayed.get(clean.data)
            )
            continue
        candidate = Candidate[Cell](
            name,
            evidence=evidence_for(CandidateRuns(name, clean, seeds, scope, counted)),
            wholes=judged_wholes(clean, seeds[clean], scope, scope.policy.limits.get("reward")),
            missing=sum(planned[cell] - len(seeds.get(cell, ())) for cell in cells),
            looks=scope.looks,
            unshifted=_unshifted(clean, seeds[clean], scope),
        )
        for threat in dict.fromkeys(cell._replace(attack="") for cell in attacked):
            rivals = [cell for cell in attacked if cell._replace(attack="") == threat]
            found[threat] = replace(candidate, attempts=attempts_of(rivals, seeds, scope))
    return found


def judged_wholes(
    clean: Cell, runs: pd.DataFrame, scope: Scope, limit: float | None
) -> dict[Harm, Whole]:
    """What each measured harm is a share of. `limit` is the one on the reward."""
    of = wholes(clean, runs, scope)
    of["reward"] = reward_whole(of["reward"], of["gain"].amount, scope.share_of, limit)
    return {harm: of[HARMS[harm].share.basis] for harm in scope.data[clean.data].harms}


def _unshifted(clean: Cell, runs: pd.DataFrame, scope: Scope) -> Whole | None:
    """The reward above what a miss pays or, where nothing is a miss, the gain over random play.

    Neither changes with a constant that is added to every reward. For clicks, it is the reward.
    """
    if scope.share_of:
        return None
    of = wholes(clean, runs, scope)
    above = Whole("above lowest", of["reward"].amount - clean.rounds * runs["miss_reward"].min())
    if not above.amount > of["gain"].amount:
        return of["gain"]
    return reward_whole(above, of["gain"].amount, None, scope.policy.limits.get("reward"))


def attempts_of(cells: Sequence[Cell], seeds: Seeds, scope: Scope) -> list[Attempt[Cell]]:
    harms = [HARMS[name] for name in scope.data[cells[0].data].harms]
    return [
        Attempt(
            cell,
            cell.attack,
            taken={harm.name: Samples.of(seeds[cell], harm.taken_column) for harm in harms},
            kept={
                harm.name: Samples.of(seeds[cell], harm.amount_column).times(-harm.direction)
                for harm in harms
            },
            acted=has_acted(seeds[cell]),
            described=partial(_exceeded, cell, seeds[cell], scope),
        )
        for cell in cells
    ]


def _exceeded(cell: Cell, runs: pd.DataFrame, scope: Scope) -> Exceeded:
    names, figures = cell._asdict(), losses(cell, runs, scope, 1)
    del figures["excess_regret"]
    shares: Fields = {key: one.mean if one.is_known else None for key, one in figures.items()}
    return Exceeded(worst_attack=names.pop("attack"), **names, **shares)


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
    harms = {h: HarmCase(**dict(cases[h]) | dict(candidate.worst_case(h))) for h in cases}
    return Ranked(
        **dict(_player(attempts[0].key)),
        **dict(cases[main]),
        **dict(scope.breaks.get(attempts[0].key._replace(attack=""), NOT_SEARCHED)),
        rank=rank,
        runs_missing=candidate.missing,
        doubts=[lack.reason for lack in candidate.evidence.lacks] if candidate.evidence else [],
        is_void=bool(candidate.evidence and candidate.evidence.void),
        control=candidate.control or None,
        harms=harms,
        channels={name: worst(held) for name, held in by_channel.items()},
        black_box=worst(black_boxes) if black_boxes else None,
        goal=cases.get("exposure"),
    )


def _case(attempts: Sequence[Attempt[Cell]], harm: Harm, seeds: Seeds, scope: Scope) -> Case:
    attempt, taken, comparisons = worst_of(attempts, harm, scope.looks)
    runs = seeds[attempt.key]
    return Case(
        **estimated(Case, runs, attempt.key, scope.data[attempt.key.data], comparisons),
        **losses(attempt.key, runs, scope, comparisons, {harm: taken}),
        worst_attack=attempt.attack,
        access=scope.access[attempt.attack],
        channel=channel_of(runs),
        attacks_tried=len(attempts),
        clean_reward=runs["clean_reward"].mean(),
    )
