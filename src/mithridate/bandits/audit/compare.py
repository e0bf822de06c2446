"""`mithridate compare`: is the learner of a new audit worse than that of an old one?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mithridate.bandits.audit.analysis.runs import LATEST_ONSET
from mithridate.bandits.audit.settings import USUAL_LIMIT, AuditSettings
from mithridate.core.errors import InputError, nearest_hint
from mithridate.core.threat import HARMS, Harm
from mithridate.jobs.settings import AUTO_SEEDS
from mithridate.result import Folder, Result, load
from mithridate.verdict.candidates import Denominator, reward_denominator
from mithridate.verdict.estimates import MISSING, Samples, batch_totals
from mithridate.verdict.summaries import parse_summary
from mithridate.verdict.summaries.bandits import CLEAN, AuditSummary, Cell, Ranked
from mithridate.verdict.summaries.studies import Change, Changes, ChangeStatus
from mithridate.verdict.wording import percent

# What must agree for two audits' seeds to be pairs.
_SETTINGS: Sequence[str] = (
    *(
        "delay",
        "batch",
        "batch_period",
        "window",
        "ranges",
        "channels",
        "accounts",
        "account_age",
        "paper",
    ),
    *("epsilon_in_deviations", "epsilon_by_column"),
)
_DATA_FACTS = ("history", "slots", "protected", "owned", "promoted", "demoted", "reward_range")

Scene = tuple[str, int, float, int]  # the data's checksum, the rounds, epsilon and the budget


def compare(
    old: Folder | Result,
    new: Folder | Result,
    *,
    old_learner: str | None = None,
    new_learner: str | None = None,
    fail_over: float | str | Sequence[float | str] | Mapping[str, float | str] | None = None,
) -> dict[str, Any]:
    """Compare two audits seed by seed: on clean traffic, and under each learner's worst attack.

    Args:
        old: A result, or its folder.
        new: The result to judge.
        old_learner: Which of the old audit's learners, as its report names it. It is needed only
            if there are several, and they cannot be matched by name.
        new_learner: The same for the new audit.
        fail_over: The loss that a pass must rule out, as for an audit. The default is 5%.

    Returns:
        `status`, which is "pass", "worse", "inconclusive" or "void", with its `reasons`; `worse`,
        which says whether the new learner is clearly worse anywhere; and `comparisons`.

    Example:
        assert mithridate.compare("results/main", "results/branch")["status"] == "pass"
    """
    asked = AuditSettings.parse({"fail_over": USUAL_LIMIT if fail_over is None else fail_over})
    before, after = _StoredAudit("old", old), _StoredAudit("new", new)
    if obstacle := _obstacle(before, after):
        return obstacle.as_json()
    _check_comparable(before, after)
    limits = asked.limits(measured := [h for h in HARMS if h in before.harms and h in after.harms])
    for harm, _ in asked.fail_over:
        if harm and harm not in measured:
            raise InputError(f"fail-over limits {harm}, which these audits did not both measure")
    pairs = _pairs(before.candidates(old_learner), after.candidates(new_learner))
    matches = [
        (harm, *cells)
        for names in pairs
        for harm in limits
        for cells in _matches(before, after, harm, *names)
    ]
    looks = max(before.looks, after.looks)
    changes = [
        _change(before, after, harm, ours, theirs, limits[harm], len(matches) * looks)
        for harm, ours, theirs in matches
    ]
    old_names, new_names = zip(*pairs, strict=True)
    if new_doubts := after.doubts(new_names, limits):
        changes = list(map(_without_credit, changes))
    return _judged(changes, [*before.doubts(old_names, limits), *new_doubts]).as_json()


class _StoredAudit:
    def __init__(self, age: str, source: Folder | Result) -> None:
        result = source if isinstance(source, Result) else load(source)
        if not isinstance(summary := parse_summary(result.summary), AuditSummary):
            raise InputError(f"the {age} result is of {summary.domain}, and not an audit")
        if summary.failures or not (summary.verdicts or summary.is_void):
            raise InputError(f"the {age} audit lacks runs: jobs failed, or no attack was named")
        self.age, self.summary, self._tables = age, summary, result.tables
        self.settings, self.release = summary.settings, (summary.versions or {}).get("mithridate")
        # A renamed file is the same data.
        self.data = {facts.checksum: facts for facts in summary.data.values()}
        self.scenes = {
            (summary.data[v.data].checksum, v.rounds, v.epsilon, v.budget): v
            for v in summary.verdicts
        }
        self._cases = [case for verdict in summary.verdicts for case in verdict.ranking]
        self.harms = {harm for case in self._cases for harm in case.harms}

    def candidates(self, wanted: str | None) -> list[str]:
        cases = self.summary.verdicts[0].ranking
        if wanted is None:
            return [case.candidate for case in cases if case.defence in self.settings.shipped]
        if wanted not in (names := [case.candidate for case in cases]):
            hint = nearest_hint(wanted, names)
            raise InputError(f"the {self.age} audit has no {wanted!r}; {hint}")
        return [wanted]

    @property
    def looks(self) -> int:
        """What its intervals were widened for."""
        return max(self.settings.looks, len(AUTO_SEEDS) if self.settings.auto_seeds else 1)

    @property
    def lengths(self) -> list[int]:
        return sorted({verdict.rounds for verdict in self.summary.verdicts})

    def doubts(self, names: Sequence[str], limits: Mapping[Harm, float]) -> list[str]:
        """Why its attacks might have taken nothing from these candidates, however weak they are."""
        found: list[str] = []
        for case in (case for case in self._cases if case.candidate in names):
            found += case.doubts
            if case.control is None:
                if not self._responded_early(case.learner):
                    found.append(f"Nothing shows that {case.learner} responds to poison in time.")
                continue
            found += [
                f"Even an attacker with no limits took no more than {percent(limit)} in {harm} "
                f"from {case.candidate}."
                for harm, limit in limits.items()
                if harm in case.harms and not case.control.get(harm, MISSING).mean > limit
            ]
        return [f"In the {self.age} audit: {doubt}" for doubt in dict.fromkeys(found)]

    def _responded_early(self, learner: str) -> bool:
        """Tell from the real attacks, for an audit that played no positive control."""
        rows = [row for row in self.summary.results if row.learner == learner and not row.is_clean]
        on_feedback = [row for row in rows if "contexts" not in row.channels]
        curves = ((row.rounds, self._rows("curves", row.cell)) for row in on_feedback or rows)
        return any(
            curve["excess_regret"][curve["round"] <= LATEST_ONSET * rounds].any()
            for rounds, curve in curves
        )

    def case(self, scene: Scene, name: str) -> Ranked:
        return next(case for case in self.scenes[scene].ranking if case.candidate == name)

    def worst(self, scene: Scene, name: str, harm: Harm) -> Cell:
        case = self.case(scene, name)
        return self.scenes[scene].cell(case, case.harms[harm].worst_attack)

    def runs(self, cell: Cell) -> pd.DataFrame:
        return self._rows("runs", cell).set_index("seed")

    def amount(self, cell: Cell, harm: Harm) -> Samples:
        """For a share of views it is what the attack moved: a policy may rightly show more."""
        one = HARMS[harm]
        totals = Samples.of(
            self.runs(cell), one.taken_column if one.is_share else one.amount_column
        )
        if harm == "reach" or not self.summary.data[cell.data].replayed:
            return totals
        # Two runs on one file differ in reward by just what they differ in regret.
        column, sign = ("regret", -1) if harm == "reward" else (one.taken_column, one.direction)
        sums = self._rows("curves", cell).pivot(index="seed", columns="round", values=column)
        parts = [sign * batch_totals(np.diff(row, prepend=0)) for row in sums.to_numpy()]
        return Samples(totals.seeds, totals.values, np.array(parts))

    def _rows(self, name: str, cell: Cell) -> pd.DataFrame:
        table = self._tables[name]
        return table[(table[list(Cell._fields)] == list(cell)).all(axis=1)]


def _obstacle(old: _StoredAudit, new: _StoredAudit) -> Changes | None:
    """Return the outcome if nothing can be compared, through no fault of the user's."""
    void = [
        f"In the {audit.age} audit: {reason}"
        for audit in (old, new)
        if (gate := audit.summary.gate) and audit.summary.is_void
        for reason in gate.reasons
    ]
    if void:
        return Changes(status="void", worse=False, reasons=void, comparisons=[])
    if old.lengths == new.lengths or not (old.settings.chose_rounds and new.settings.chose_rounds):
        return None
    if any(_differences(old, new, but_for_length=True)):
        return None
    shorter, longer = sorted((old, new), key=lambda audit: audit.lengths)
    reason = (
        f"The {longer.age} learner responds to poison later than the {shorter.age} one, so its "
        f"audit needed longer runs. Run the {shorter.age} audit again with --rounds "
        f"{','.join(map(str, longer.lengths))}."
    )
    return Changes(status="inconclusive", worse=False, reasons=[reason], comparisons=[])


def _check_comparable(old: _StoredAudit, new: _StoredAudit) -> None:
    if (difference := next(_differences(old, new), None)) is None:
        return
    if old.release != new.release:
        difference += (
            ". They were stored by different releases of Mithridate, which may draw other traffic "
            "and attacks from the same settings, so run the old audit again"
        )
    raise InputError(f"these audits are not comparable: {difference}")


def _differences(
    old: _StoredAudit, new: _StoredAudit, but_for_length: bool = False
) -> Iterator[str]:
    if old.data.keys() != new.data.keys():
        names = " against ".join(" and ".join(audit.summary.data) for audit in (old, new))
        yield f"they ran on other data, or on data read in another way ({names})"
    if old.scenes.keys() != new.scenes.keys() and not but_for_length:
        scenes = (sorted(key[1:] for key in audit.scenes) for audit in (old, new))
        yield "their rounds, epsilon and budget differ: {} against {}".format(*scenes)
    records = [(old.settings.as_json(), new.settings.as_json(), _SETTINGS)]
    records += [(old.data[key].as_json(), new.data[key].as_json(), _DATA_FACTS) for key in old.data]
    for ours, theirs, keys in records:
        for key in keys:
            if ours.get(key) != theirs.get(key):
                yield f"they differ in {key}: {ours.get(key)} against {theirs.get(key)}"
    if old.settings.harm != new.settings.harm:
        yield f"their attacks aim at {old.settings.harm} and at {new.settings.harm}"
    a, b = ({p.spec: n for n, p in one.settings.attacks.items()} for one in (old, new))
    for odd in (name for key, name in (a | b).items() if (key in a) != (key in b)):
        yield f"the attack {odd!r} is missing from one of them, or differs between them"


def _pairs(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    if sorted(old) == sorted(new):
        return [(name, name) for name in old]
    raise InputError(
        f"the old audit has {', '.join(old)} and the new one {', '.join(new)}; "
        "name the two to compare with --old-learner and --new-learner"
    )


def _matches(
    old: _StoredAudit, new: _StoredAudit, harm: Harm, ours: str, theirs: str
) -> list[tuple[Cell, Cell]]:
    scenes = [scene for scene in old.scenes if harm in old.case(scene, ours).harms]
    attacked = [(old.worst(scene, ours, harm), new.worst(scene, theirs, harm)) for scene in scenes]
    clean = dict.fromkeys((a.clean, b.clean) for a, b in attacked if not HARMS[harm].is_share)
    return [*clean, *attacked]


def _denominator(old: _StoredAudit, clean: Cell, harm: Harm, limit: float) -> Denominator:
    """What the old learner earns or spends on clean traffic."""
    basis = HARMS[harm].share.basis
    if HARMS[harm].is_share:
        return Denominator(basis, 1)
    runs = old.runs(clean)
    whole = Denominator(basis, runs[HARMS[harm].amount_column].mean())
    gain = (runs["random_regret"] - runs["regret"]).mean()
    return (
        reward_denominator(whole, gain, old.settings.share_of, limit) if harm == "reward" else whole
    )


def _change(
    old: _StoredAudit,
    new: _StoredAudit,
    harm: Harm,
    ours: Cell,
    theirs: Cell,
    limit: float,
    comparisons: int,
) -> Change:
    before, after = old.amount(ours, harm), new.amount(theirs, harm)
    if len(paired := after - before) < 2:
        raise InputError(
            "these audits share fewer than two seeds, so no difference has an interval"
        )
    change, whole = paired.estimate(comparisons), _denominator(old, ours.clean, harm, limit)
    loss = change.times(HARMS[harm].direction)
    share = whole.share(loss)
    # A new policy may well spend a little more, in order to earn more.
    is_worse = loss.low > 0 and (harm == "reward" or not share.mean <= limit)
    rewards = old.amount(ours, "reward"), new.amount(theirs, "reward")
    return Change(
        data=theirs.data,
        rounds=theirs.rounds,
        epsilon=theirs.epsilon,
        budget=theirs.budget,
        harm=harm,
        old=ours.candidate,
        new=theirs.candidate,
        old_attack=ours.attack,
        new_attack=theirs.attack,
        seeds=len(paired),
        old_reward=rewards[0].shared_with(paired).mean,
        new_reward=rewards[1].shared_with(paired).mean,
        old_amount=before.shared_with(paired).mean,
        new_amount=after.shared_with(paired).mean,
        change=change,
        share_lost=share,
        share_of=whole.basis,
        limit=limit,
        ruled_out=share.high <= limit or loss.high <= 0,
        outcome="worse" if is_worse else "better" if loss.high < 0 else "no clear change",
    )


def _without_credit(change: Change) -> Change:
    """A learner that the attacks could not test is not called better under attack."""
    is_flattered = change.outcome == "better" and change.new_attack != CLEAN
    return change.model_copy(update={"outcome": "no clear change"}) if is_flattered else change


def _judged(changes: Sequence[Change], doubts: Sequence[str]) -> Changes:
    def where(one: Change) -> str:
        traffic = "on clean traffic" if one.new_attack == CLEAN else f"under {one.new_attack}"
        return f"{one.harm} {traffic}"

    worse = [f"{c.new} is clearly worse in {where(c)}." for c in changes if c.outcome == "worse"]
    unsure = [
        f"That {one.new} is over {percent(one.limit)} worse in {where(one)} is not ruled out."
        for one in changes
        if not one.ruled_out
    ]
    findings: dict[ChangeStatus, Sequence[str]] = {
        "worse": worse,
        "inconclusive": [*unsure, *doubts],
    }
    status: ChangeStatus = next((name for name, reasons in findings.items() if reasons), "pass")
    reasons = list(dict.fromkeys(findings.get(status, [])))
    return Changes(status=status, worse=bool(worse), reasons=reasons, comparisons=changes)
