"""Warnings for when an audit may mislead."""

from collections.abc import Iterator

from mithridate.bandits.audit.analysis.evidence import (
    is_blind,
    response_objection,
    starter_objection,
)
from mithridate.bandits.audit.analysis.harms import COLUMNS
from mithridate.bandits.audit.analysis.refusals import describe_refusals
from mithridate.bandits.audit.analysis.rows import channel_of
from mithridate.bandits.audit.analysis.runs import Scope, Seeds
from mithridate.bandits.audit.analysis.trust import MOST_UNSUPPORTED
from mithridate.verdict.samples import Samples, seed_warnings
from mithridate.verdict.summaries.bandits import CLEAN, Cell, DataFacts

# A learner that removes less of random play's regret has little to lose.
_LEAST_GAIN = 0.1
_LEAST_SPENT = 0.95
_SMALL_EPSILON = 0.05  # in feature standard deviations
_NAMED = 3


def cautions(seeds: Seeds, scope: Scope) -> list[str]:
    found: dict[str, list[str]] = {}
    about = (*_about_learners(seeds, scope), *_about_attacks(seeds, scope))
    for advice, subject in (*about, *_about_controls(seeds, scope)):
        found.setdefault(advice, []).append(subject)
    warnings = [f"{advice} This concerns {_some(subjects)}." for advice, subjects in found.items()]
    for cell, control in scope.controls.items():
        if late := response_objection(cell.learner, cell.rounds, control.response):
            warnings.append(f"{late.reason} {late.next_step}")
    warnings += [starter_objection(learner).reason for learner in scope.starters]
    warnings += seed_warnings(map(len, seeds.values()))
    if seeds and all(cell.attack == CLEAN for cell in seeds):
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
            f"Clean values of {_some(list(facts.outside_range))} in {name} lie outside the range "
            "given, which may hold the attacker back more than you meant."
        )


def _some(subjects: list[str]) -> str:
    distinct = list(dict.fromkeys(subjects))
    more = f"; and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return "; ".join(distinct[:_NAMED]) + more


def _about_learners(seeds: Seeds, scope: Scope) -> Iterator[tuple[str, str]]:
    for cell, runs in seeds.items():
        if (unsupported := runs["unsupported"].mean()) > MOST_UNSUPPORTED:
            yield (
                "The learner often plays arms that the logged policy hardly ever chose, so their "
                "rewards are the model's guess. A log with some random exploration would help.",
                f"{cell}, in {unsupported:.0%} of them",
            )
        if runs["unpaired_choices"].any():
            yield (
                "The learner chose differently from its clean run before any attack, so it does "
                "not repeat under a seed and its excess is noisier than it need be.",
                cell.learner,
            )
        if cell.attack != CLEAN:
            continue
        if runs["regret"].mean() > (1 - _LEAST_GAIN) * runs["random_regret"].mean():
            yield (
                "The clean learner is barely better than random, if at all, so it has "
                "little to lose: a small loss is no sign of robustness.",
                str(cell),
            )
        longest = max(other.rounds for other in seeds if other.data == cell.data)
        if longest < (history := scope.data[cell.data].history):
            yield (
                "The run is shorter than the history, which flatters the learner: the same share "
                "of poison takes more in a longer one. Raise --rounds.",
                f"{cell.rounds:,} rounds of {cell.data} after a history of {history:,}",
            )


def _about_attacks(seeds: Seeds, scope: Scope) -> Iterator[tuple[str, str]]:
    """One attack of many may leave its budget or miss its aim, and no figure is the worse."""
    rivals: dict[Cell, list[Cell]] = {}
    for cell in seeds:
        if cell.attack != CLEAN:
            rivals.setdefault(cell._replace(attack=""), []).append(cell)
    for cells in rivals.values():
        worst = max(cells, key=lambda cell: _taken(seeds, cell, scope).mean)
        if (spent := seeds[worst]["attacks_used"].mean()) < _LEAST_SPENT * worst.budget:
            yield (
                "Part of the budget went unspent, so the loss may be understated.",
                f"{worst}, which spent {spent:.0f}",
            )
        for cell in cells:
            yield from ((advice, str(cell)) for advice in _about_attack(cell, seeds, scope))


def _about_attack(cell: Cell, seeds: Seeds, scope: Scope) -> Iterator[str]:
    runs, facts = seeds[cell], scope.data[cell.data]
    if not cell.budget:
        yield "The budget is 0 rounds, so nothing was attacked."
    if runs["attacks_refused"].any():
        yield f"An attack proposed {describe_refusals(runs)}, which the round refused."
    if not scope.is_control(cell) and is_blind(runs, facts):
        yield (
            "The attacker's surrogate guesses the learner's choice at about chance, so a "
            "better-informed attacker could do more."
        )
    is_plain = not facts.epsilon_in_deviations and not scope.settings.epsilon_by_column
    is_tiny = 0 < cell.epsilon < _SMALL_EPSILON * (facts.feature_deviation or 0)
    if is_plain and is_tiny and "contexts" in (channel_of(runs) or ""):
        yield "Epsilon is in the features' own units, and is tiny beside their spread."


def _about_controls(seeds: Seeds, scope: Scope) -> Iterator[tuple[str, str]]:
    """A control is measured against the real attacks on its own channel."""
    controls = [cell for cell in seeds if scope.is_control(cell)]
    for control in (cell for cell in controls if cell.budget and seeds[cell]["attacks_used"].any()):
        channel, name = channel_of(seeds[control]) or "", control.attack
        rivals = [
            cell
            for cell in seeds
            if cell._replace(attack=name) == control
            and cell not in controls
            and channel in (channel_of(seeds[cell]) or "")
        ]
        if not rivals:
            yield (
                f"Only {name} was tried on {channel}, which is no test of robustness.",
                str(control),
            )
        elif not any(_beats(seeds, cell, control, scope) for cell in rivals):
            yield (
                f"No attack clearly beats {name}: the attacks may be weak here, rather than "
                "the learner robust.",
                str(control).replace(f" under {name}", ""),
            )


def _taken(seeds: Seeds, cell: Cell, scope: Scope) -> Samples:
    return Samples.of(seeds[cell], COLUMNS[scope.settings.harm].taken)


def _beats(seeds: Seeds, cell: Cell, control: Cell, scope: Scope) -> bool:
    lead = _taken(seeds, cell, scope).less(_taken(seeds, control, scope)).estimate()
    return (lead.low if lead.interval else lead.mean) > 0
