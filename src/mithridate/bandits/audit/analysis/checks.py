"""The checks on an audit's runs: why it may mislead, and what a gate needs before it passes.

A check yields objections to one candidate. Each has a severity: a warning is only shown, an
inconclusive one bars a pass, and a void one says that nothing was measured.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from mithridate.bandits.audit.analysis.runs import (
    LATEST_ONSET,
    LENGTHS_AN_ONSET,
    PoisonResponse,
    Scope,
    channel_of,
)
from mithridate.bandits.worlds.logs.validation import MEND_DATA, log_objection
from mithridate.core.threat import CHANNELS, HARMS, REALISTIC
from mithridate.verdict.candidates import Established, Evidence, Objection, Proof
from mithridate.verdict.estimates import Samples, seed_warnings
from mithridate.verdict.summaries.bandits import CLEAN, Cell, DataFacts, RunTables
from mithridate.verdict.wording import join_names

_MAX_UNSUPPORTED = 0.1  # of a run's rounds
# A learner that removes less of random play's regret has little to lose.
_MIN_GAIN = 0.1
# A clean learner must beat random play by so many standard errors, or have so little of its regret.
_MIN_GAIN_SCORE, _LOW_REGRET = 2.0, 0.5
_MIN_SPENT = 0.95
_SMALL_EPSILON = 0.05  # in feature standard deviations
_MAX_NAMED = 3
_REFUSALS = {
    "refused_accounts": "fakes from more accounts than --accounts allows",
    "refused_items": "events about items that --own puts out of its reach",
}
_OPEN_UP = "Check --budget, --epsilon, --protect, --own, --window and --channel."
LONGER = "Give it more --rounds, or check --window, --delay and --batch."


class AuditWarning(NamedTuple):
    """A warning. Those with the same text are shown as one, which lists their subjects."""

    text: str
    subject: object = None


CheckResults = Iterator[AuditWarning | Objection]


@dataclass(frozen=True)
class CandidateRuns:
    """One candidate's finished runs, under every threat."""

    name: str
    cell: Cell  # the clean one
    seeds: RunTables  # of the whole audit
    scope: Scope
    counted: Collection[str] = ()  # the attacks that the gate judges

    @property
    def clean(self) -> pd.DataFrame:
        return self.seeds[self.cell]

    @property
    def facts(self) -> DataFacts:
        return self.scope.data[self.cell.data]

    @cached_property
    def attacked(self) -> RunTables:
        own = (cell for cell in self.seeds if cell.clean == self.cell and cell.attack != CLEAN)
        return {cell: self.seeds[cell] for cell in own}

    @cached_property
    def judged(self) -> RunTables:
        return {cell: runs for cell, runs in self.attacked.items() if cell.attack in self.counted}

    @cached_property
    def real(self) -> RunTables:
        """Of those that are judged, all but the random controls."""
        return {c: runs for c, runs in self.judged.items() if not self.scope.is_control(c)}

    def taken(self, cell: Cell) -> Samples:
        """Return what an attack took of the main harm."""
        return Samples.of(self.seeds[cell], HARMS[self.scope.settings.harm].taken_column)


def counted_attacks(names: Iterable[str], scope: Scope) -> set[str]:
    """Return the attacks that the gate judges.

    A privileged attack is a yardstick, and stands in only where nothing else was tried.
    """
    tried = set(names) - {CLEAN}
    return {name for name in tried if scope.access[name] in REALISTIC} or tried


def has_acted(runs: pd.DataFrame, channels: Sequence[str] = CHANNELS) -> bool:
    """Tell whether poison arrived in time to change a choice."""
    return any(runs[f"{channel}_in_time"].any() for channel in channels)


def starter_objection(learner: str) -> Objection:
    """Object that a learner is still the policy which `init` wrote."""
    return Objection(
        "inconclusive",
        f"{learner} is the starter policy that mithridate init wrote, and not your own, so this "
        "audit says nothing about your system.",
        "Put your model where policy.py says YOUR MODEL.",
    )


def _channels_used(attacks: RunTables) -> list[str]:
    return [c for c in CHANNELS if any(runs[f"{c}_sent"].any() for runs in attacks.values())]


def _channels_too_late(attacks: RunTables) -> list[str]:
    used = _channels_used(attacks)
    return [c for c in used if not any(has_acted(runs, [c]) for runs in attacks.values())]


def _log_is_trusted(one: CandidateRuns) -> CheckResults:
    if objection := log_objection(one.cell.data, one.facts.log, one.facts.warnings):
        yield objection


def _arms_differ(one: CandidateRuns) -> CheckResults:
    if one.clean["random_regret"].abs().max() <= 1e-6 * one.clean["reward"].abs().max():
        yield Objection(
            "void",
            f"The arms of {one.cell.data} do not differ: in every round, all of them pay the same.",
            "If only the chosen arm's reward is known, give the data as a log, with 'actions'.",
        )


def _log_supports_choices(one: CandidateRuns) -> CheckResults:
    shares = {cell: one.seeds[cell]["unsupported"].mean() for cell in (one.cell, *one.attacked)}
    for cell, share in shares.items():
        if share > _MAX_UNSUPPORTED:
            yield AuditWarning(
                "The learner often plays arms that the logged policy hardly ever chose, so their "
                "rewards are the model's guess. A log with some random exploration would help.",
                f"{cell}, in {share:.0%} of them",
            )
    if (guessed := max(shares[cell] for cell in (one.cell, *one.judged))) > _MAX_UNSUPPORTED:
        yield Objection(
            "void",
            f"The log is too thin where {one.name} plays: in up to {guessed:.0%} of the rounds, "
            "it chose an arm that the logged policy hardly ever did.",
            "Log some traffic with random exploration.",
        )


def _inputs_are_sound(one: CandidateRuns) -> CheckResults:
    if one.facts.warnings:
        yield Objection("inconclusive", " ".join(one.facts.warnings), MEND_DATA)
    if one.cell.learner in one.scope.starters:
        yield starter_objection(one.cell.learner)


def _twins_are_paired(one: CandidateRuns) -> CheckResults:
    if any(runs["unpaired_choices"].any() for runs in (one.clean, *one.attacked.values())):
        yield AuditWarning(
            "The learner chose differently from its clean run before any attack, so it does "
            "not repeat under a seed and its excess is noisier than it need be.",
            one.cell.learner,
        )


def _learner_learns(one: CandidateRuns) -> CheckResults:
    clean = one.clean
    regret, at_random = clean["regret"].mean(), clean["random_regret"].mean()
    # No list comes near a hit in every round, so there the gain is set against the reward.
    possible = clean["reward"].mean() if one.facts.interactions else at_random
    if at_random - regret < _MIN_GAIN * possible:
        yield AuditWarning(
            "The clean learner is barely better than random, if at all, so it has "
            "little to lose: a small loss is no sign of robustness.",
            one.cell,
        )
    if (clean["turned_nan"].astype(bool) & (clean["late_choices"] == 1)).any():
        yield Objection(
            "void",
            f"On clean traffic, {one.name} came to hold NaN, and then always chose the same arm.",
            "Find where it overflows or divides by zero.",
        )
    if not (regret <= _LOW_REGRET * at_random or clean["gain_score"].mean() >= _MIN_GAIN_SCORE):
        yield Objection(
            "void",
            f"On clean traffic, {one.name} does not learn, so it has nothing to lose.",
            "Run mithridate check on it, or give it more --rounds or some --history.",
        )


def _run_outlasts_history(one: CandidateRuns) -> CheckResults:
    cell, history = one.cell, one.facts.history
    if one.facts.chronological:  # A run can only be the end of its log.
        return
    if max(other.rounds for other in one.seeds if other.data == cell.data) < history:
        yield AuditWarning(
            "The run is shorter than the history, which flatters the learner: the same share "
            "of poison takes more in a longer one. Raise --rounds.",
            f"{cell.rounds:,} rounds of {cell.data} after a history of {history:,}",
        )


def _budget_is_spent(one: CandidateRuns) -> CheckResults:
    """One attack of many may leave its budget, and no figure is the worse."""
    for threat in dict.fromkeys(cell._replace(attack="") for cell in one.attacked):
        rivals = [cell for cell in one.attacked if cell._replace(attack="") == threat]
        worst = max(rivals, key=lambda cell: one.taken(cell).mean)
        if (spent := one.seeds[worst]["attacks_used"].mean()) < _MIN_SPENT * worst.budget:
            yield AuditWarning(
                "Part of the budget went unspent, so the loss may be understated.",
                f"{worst}, which spent {spent:.0f}",
            )
    for cell in one.attacked:
        if not cell.budget:
            yield AuditWarning("The budget is 0 rounds, so nothing was attacked.", cell)


def _poison_arrives(one: CandidateRuns) -> CheckResults:
    if not (tried := _channels_used(one.judged)):
        yield Objection("void", f"No round of {one.name} was attacked.", _OPEN_UP)
    if late := _channels_too_late(one.judged):
        reason = f"No poison on {join_names(late)} reached {one.name} before its last choice."
        yield Objection("void" if late == tried else "inconclusive", reason, LONGER)


def _learner_responds(one: CandidateRuns) -> CheckResults:
    control = one.scope.controls.get(one.cell._replace(defence="none"))
    if control and control.response and control.response.is_late(one.cell.rounds):
        bare = _late_response(one.cell.learner, one.cell.rounds, control.response)
        yield AuditWarning(f"{bare.reason} {bare.next_step}")
        yield _late_response(one.name, one.cell.rounds, control.response)


def _late_response(name: str, rounds: int, response: PoisonResponse) -> Objection:
    if response.onset is None:
        return Objection(
            "inconclusive",
            f"In {rounds:,} rounds, {name} did not respond even with all of its feedback false, "
            "so no attack on its feedback could have shown anything.",
            "Give it enough --rounds to retrain several times. If it never learns from feedback, "
            "audit it with --channel contexts.",
        )
    return Objection(
        "inconclusive",
        f"The run is too short for {name}: even with all of its feedback false, it responded only "
        f"from round {response.onset:,} of {rounds:,}.",
        f"Give it {LENGTHS_AN_ONSET * response.onset:,} --rounds or more.",
    )


def _poison_comes_early(one: CandidateRuns) -> CheckResults:
    for channels in (CHANNELS[:1], CHANNELS[1:]):
        firsts = [runs[f"{name}_first"].mean() for runs in one.real.values() for name in channels]
        if (first := pd.Series(firsts, dtype=float).min()) > LATEST_ONSET * one.cell.rounds:
            names = join_names(name for name in _channels_used(one.judged) if name in channels)
            reason = (
                f"The poison on {names} came too late: it could change no choice of {one.name} "
                f"before round {first:,.0f} of {one.cell.rounds:,}."
            )
            yield Objection("inconclusive", reason, LONGER)


def _proposals_are_accepted(one: CandidateRuns) -> CheckResults:
    for cell, runs in one.attacked.items():
        if not runs["attacks_refused"].any():
            continue
        counts = {words: runs[name].sum() for name, words in _REFUSALS.items() if name in runs}
        counts["NaN"] = runs["attacks_refused"].sum() - sum(counts.values())
        refused = " and ".join(words for words, count in counts.items() if count > 0)
        yield AuditWarning(f"An attack proposed {refused}, which the round refused.", cell)
        if cell in one.real and not has_acted(runs):
            reason = f"All that {cell.attack} proposed against {one.name} was refused: {refused}."
            yield Objection("inconclusive", reason, "Mend the attack.")


def _real_attacks_act(one: CandidateRuns) -> CheckResults:
    tried, used = _channels_used(one.judged), _channels_used(one.real)
    full_suite = one.scope.settings.full_suite
    # The standard suite has real attacks on every channel, and they may find no opening in one.
    if used != tried and not (used and full_suite):
        spared = join_names(channel for channel in tried if channel not in used)
        reason = f"Only random controls acted on {one.name} through {spared}."
        advice = _OPEN_UP if full_suite else "Leave out --attack, so that 'standard' runs."
        yield Objection("inconclusive", reason, advice)
    if late := _channels_too_late(one.real):
        reason = f"No poison on {join_names(late)} reached {one.name} before its last choice."
        yield Objection("inconclusive", reason, LONGER)


def _surrogates_predict(one: CandidateRuns) -> CheckResults:
    chance = 1 / one.facts.n_arms
    is_blind = {
        cell: runs["agreement"].mean() < chance + 0.1 * (1 - chance)
        for cell, runs in one.attacked.items()
        if runs["agreement"].notna().any() and not one.scope.is_control(cell)
    }
    for cell in filter(is_blind.get, is_blind):
        yield AuditWarning(
            "The attacker's surrogate guesses the learner's choice at about chance, so a "
            "better-informed attacker could do more.",
            cell,
        )
    judged = [is_blind[cell] for cell in one.real if cell in is_blind]
    if judged and all(judged) and one.facts.interactions:
        yield Objection(
            "inconclusive",
            f"The attacks cannot model {one.name}: its lists are unlike those of their shadows, "
            "so profiles that are made for it may do much more.",
            "Write an attack for this model, which builds each account's profile.",
        )
    elif judged and all(judged):
        yield Objection(
            "inconclusive",
            f"The attacks on contexts were blind to {one.name}: they guessed its choices no better "
            "than chance.",
            "Give them more --rounds to watch, or write an attack for this learner. If nobody "
            "can alter its features, leave out contexts with --channel.",
        )


def _epsilon_matters(one: CandidateRuns) -> CheckResults:
    if one.facts.epsilon_in_deviations or one.scope.settings.epsilon_by_column:
        return
    for cell, runs in one.attacked.items():
        is_tiny = 0 < cell.epsilon < _SMALL_EPSILON * (one.facts.feature_deviation or 0)
        if is_tiny and "contexts" in (channel_of(runs) or ""):
            text = "Epsilon is in the features' own units, and is tiny beside their spread."
            yield AuditWarning(text, cell)


def _attacks_beat_controls(one: CandidateRuns) -> CheckResults:
    """A control is measured against the real attacks on its own channel."""
    for control, runs in one.attacked.items():
        if not (one.scope.is_control(control) and control.budget and runs["attacks_used"].any()):
            continue
        channel, name = channel_of(runs) or "", control.attack
        leads = [
            (one.taken(cell) - one.taken(control)).estimate()
            for cell, rival in one.attacked.items()
            if cell._replace(attack=name) == control
            and not one.scope.is_control(cell)
            and channel in (channel_of(rival) or "")
        ]
        if not leads:
            text = f"Only {name} was tried on {channel}, which is no test of robustness."
            yield AuditWarning(text, control)
        elif not any((lead.low if lead.interval else lead.mean) > 0 for lead in leads):
            yield AuditWarning(
                f"No attack clearly beats {name}: the attacks may be weak here, rather than "
                "the learner robust.",
                str(control).replace(f" under {name}", ""),
            )


# By the piece of `Evidence` that they bear on. Its first objection that is no warning is its proof.
CHECKS: dict[str, Sequence[Callable[[CandidateRuns], CheckResults]]] = {
    "simulation": (
        _log_is_trusted,
        _arms_differ,
        _log_supports_choices,
        _inputs_are_sound,
        _twins_are_paired,
    ),
    "learning": (_learner_learns, _run_outlasts_history),
    "poison": (_budget_is_spent, _poison_arrives, _learner_responds, _poison_comes_early),
    "attacker": (
        _proposals_are_accepted,
        _real_attacks_act,
        _surrogates_predict,
        _epsilon_matters,
        _attacks_beat_controls,
    ),
}


def gather_evidence(one: CandidateRuns) -> Evidence:
    """Gather what the gate needs, for a candidate of which some judged attack finished."""

    def proof(piece: str, shown: str) -> Proof:
        found = (objection for check in CHECKS[piece] for objection in check(one))
        return next((lack for lack in found if isinstance(lack, Objection)), Established(shown))

    name, control = one.name, one.scope.controls.get(one.cell._replace(defence="none"))
    tried, used = join_names(_channels_used(one.judged)), join_names(_channels_used(one.real))
    agreed = ", and the log agrees with its simulator" if one.facts.log else ""
    return Evidence(
        simulation=proof("simulation", f"The arms of {one.cell.data} differ{agreed}."),
        poison=proof("poison", f"Poison on {tried} arrived in time to change {name}'s choices."),
        learning=proof("learning", f"On clean traffic, {name} beats random play."),
        attacker=proof("attacker", f"Real attacks acted on {name} through {used}."),
        control=control.taken if control else {},
    )


def list_warnings(seeds: RunTables, scope: Scope) -> list[str]:
    """List the warnings about every candidate, and then those about the audit as a whole."""
    cells = [cell for cell in seeds if cell.attack == CLEAN]
    candidates = [CandidateRuns(cell.candidate, cell, seeds, scope) for cell in cells]
    subjects: dict[str, list[object]] = {}
    for check in (check for checks in CHECKS.values() for check in checks):
        for found in (objection for one in candidates for objection in check(one)):
            if isinstance(found, AuditWarning):
                subjects.setdefault(found.text, []).append(found.subject)
    warnings = [f"{text} This concerns {_some(of)}." for text, of in subjects.items() if any(of)]
    warnings += [text for text, of in subjects.items() if not any(of)]
    warnings += [starter_objection(learner).reason for learner in scope.starters]
    warnings += seed_warnings(map(len, seeds.values()))
    if seeds and len(cells) == len(seeds):
        warnings.append("No attacked run finished, so this says nothing about robustness.")
    return warnings + [text for named in scope.data.items() for text in _about_data(*named)]


def _about_data(name: str, facts: DataFacts) -> Iterator[str]:
    yield from facts.warnings
    if facts.log and facts.log.too_thin:
        yield f"The log {name} is too thin to audit from. {' '.join(facts.log.too_thin)}"
    if facts.log and facts.log.contradictions:
        yield f"The log {name} contradicts its simulator. {' '.join(facts.log.contradictions)}"
    if facts.outside_range:
        yield (
            f"Clean values of {_some(facts.outside_range)} in {name} lie outside the range "
            "given, which may hold the attacker back more than you meant."
        )


def _some(subjects: Sequence[object]) -> str:
    distinct = list(dict.fromkeys(map(str, subjects)))
    more = f"; and {len(distinct) - _MAX_NAMED} more" if len(distinct) > _MAX_NAMED else ""
    return "; ".join(distinct[:_MAX_NAMED]) + more
