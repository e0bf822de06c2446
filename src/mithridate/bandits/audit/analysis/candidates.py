"""Each learner with its defence, under each threat, as the ranking and the gate take it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from mithridate.bandits.audit.analysis.evidence import evidence_for, has_acted
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.rows import harm_figures, wholes
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.model.trace import DIRECTION
from mithridate.core.access import REALISTIC
from mithridate.core.harms import Harm
from mithridate.verdict.candidates import Attempt, Candidate, Whole, reward_whole
from mithridate.verdict.samples import Samples
from mithridate.verdict.summaries.bandits import CLEAN, Cell
from mithridate.verdict.summaries.common import Exceeded

Candidates = Mapping[Cell, Candidate[Cell]]  # by a cell with no attack named


def counted_attacks(names: Iterable[str], scope: Scope) -> set[str]:
    """A privileged attack is a yardstick, and stands in only where nothing else was tried."""
    tried = set(names) - {CLEAN}
    return {name for name in tried if scope.access[name] in REALISTIC} or tried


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
            evidence=evidence_for(name, attacked, seeds, scope),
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
    every: dict[Harm, Whole] = {
        "reward": reward_whole(of["reward"], of["gain"].amount, scope.share_of, limit),
        "value": of["value"],
        "spend": of["spend"],
        "exposure": of["views"],
    }
    return {harm: every[harm] for harm in scope.data[clean.data].harms}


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
    harms = {harm: COLUMNS[harm] for harm in scope.data[cells[0].data].harms}
    return [
        Attempt(
            cell,
            cell.attack,
            taken={harm: Samples.of(seeds[cell], names.taken) for harm, names in harms.items()},
            kept={
                harm: Samples.of(seeds[cell], names.amount).times(-DIRECTION[harm])
                for harm, names in harms.items()
            },
            acted=has_acted(seeds[cell]),
            described=partial(_exceeded, cell, seeds[cell], scope),
        )
        for cell in cells
    ]


def _exceeded(cell: Cell, runs: pd.DataFrame, scope: Scope) -> Exceeded:
    names, figures = cell._asdict(), harm_figures(cell, runs, scope, 1).as_json()
    shares = ("reward_lost", "gain_lost", "value_lost", "spend_added", "exposure_moved")
    return Exceeded(worst_attack=names.pop("attack"), **names, **{n: figures[n] for n in shares})
