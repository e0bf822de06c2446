"""The sections on what was tested: the threat model, and how far the simulator can be trusted."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mithridate.core.threat import SHARES
from mithridate.report.bandits.audit import AuditView
from mithridate.report.charts import CONTROL_COLOUR, colour, panels
from mithridate.report.page import Block, Chart, TextTable, control_table
from mithridate.verdict.estimates import MISSING, format_figure
from mithridate.verdict.summaries.bandits import AsRun, DataFacts, LogFacts, Row
from mithridate.verdict.wording import CAVEAT, join_names, pluralise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_FEEDBACK_LOOP = (
    "The reward is the hit rate: a list pays 1 if it holds the item that the user then took. "
    "Nobody reacts to a list, so the loss leaves out that feedback loop."
)
_CALIBRATION = (
    "Held-out predictions against the logged rewards, in ten groups with 95% intervals. "
    "A calibrated model lies on the line."
)


def threat_blocks(audit: AuditView) -> list[Block]:
    """Describe the threat model and the data, and tabulate what each attack spent."""
    data: list[Block] = [" ".join(_data(audit, *named)) for named in audit.summary.data.items()]
    if not audit.attacked:
        return data
    caption = "What was spent."
    if "contexts" in audit.channels:
        caption += " The summed lengths are those of every arm's every change."
    return [
        *_catalogued_names(audit),
        " ".join([*_rules(audit), *_pacing(audit.settings)]),
        " ".join(CHANNEL_WORDS[channel].rule for channel in audit.channels),
        *data,
        audit.table(audit.attacked, _spending(audit), caption),
        audit.table(
            [row for row in audit.attacked if row.campaign],
            {},
            "The campaign that did the most harm in rehearsal, on other seeds.",
            {"played": lambda row: f"{row.campaign}"},
        ),
    ]


def limit_blocks(audit: AuditView) -> list[Block]:
    """Give the evidence for a pass and the positive controls, and say what was not tested."""
    if not audit.attacked:
        return []
    evidence = audit.summary.gate.evidence if audit.summary.gate else ()
    shown = f"A pass needs evidence that the audit could have failed. {' '.join(evidence)}"
    return [*([shown] if evidence else []), _controls(audit), " ".join(_describe_untested(audit))]


def simulator_blocks(audit: AuditView) -> list[Block]:
    """Show the checks of each log, and of the reward model that was fitted to it."""
    logs = {name: facts.log for name, facts in audit.summary.data.items() if facts.log}
    if not logs:
        return []
    fitted = {name: log for name, log in logs.items() if log.calibration}
    return [
        "A log holds the rewards of what was shown alone, so a reward model stands in for the "
        "rest. Each seed draws its own model from those that the log allows, and the intervals "
        "include that doubt. A model still blurs differences that no column explains, and may "
        "then understate the damage.",
        *(block for name, log in logs.items() for block in _of_log(name, log)),
        *([Chart(_CALIBRATION, partial(_draw_calibration, fitted))] if fitted else []),
        audit.table(
            [row for row in audit.results if row.data in logs],
            {"rounds without support": lambda row: f"{row.unsupported:.1%}"},
            "How often the learner played an arm that the logged policy would hardly ever choose.",
        ),
    ]


def _catalogued_names(audit: AuditView) -> Iterator[str]:
    """Give the names that OWASP and MITRE have for the threats, except in a paper's report."""
    if audit.settings.claims:
        return
    names = ["data poisoning (ML02:2023, AML.T0020)", "model skewing (ML08:2023, AML.T0031)"]
    if "spend" in audit.harms:
        names.append("cost harvesting (AML.T0034)")
    yield (
        f"OWASP and MITRE ATLAS name these threats {join_names(names)}. An audit is evidence "
        "about them, and makes nothing compliant."
    )


def describe_history(audit: AuditView) -> str:
    """Say how much each learner was taught before the run."""
    if history := audit.settings.history:
        return f"Each learner was first taught {history:,} clean rounds."
    return (
        "No history was given, and a learner that starts from nothing is far easier to mislead "
        "than one that has run for long: --history audits the latter."
    )


def describe_lengthening(audit: AuditView) -> Iterator[str]:
    """Say that the runs were lengthened, if they were."""
    if any(facts.lengthened for facts in audit.summary.data.values()):
        yield "The runs were lengthened, because a learner is slow to respond to false feedback."


class ChannelWords(NamedTuple):
    """How an attacker uses a channel, and what it must be able to do for that."""

    name: str
    doing: str
    rule: str


CHANNEL_WORDS = {
    "contexts": ChannelWords(
        "altered features",
        "alters the data that describes a request",
        "On contexts, it needs access to the features on their way to the learner. The learner "
        "chooses and learns from what it is shown, and is paid for the true arm.",
    ),
    "rewards": ChannelWords(
        "false rewards",
        "reports false clicks or rewards",
        "On rewards, it needs control of real users' feedback. It replaces the reward of a round, "
        "and the true reward is what is scored.",
    ),
    "requests": ChannelWords(
        "fake requests",
        "sends fake requests",
        "On requests, it needs only to be served like any user. It sends a request and reports a "
        "reward for what it is shown, which earns nothing.",
    ),
    "events": ChannelWords(
        "fake events",
        "adds fake feedback on any item",
        "On events, it needs a system that also learns from items that it did not show, as when a "
        "bot searches for an item and clicks it. Otherwise, leave events out with --channel.",
    ),
}


def _either(numbers: Iterable[float], style: str) -> str:
    return " or ".join(format(number, style) for number in numbers)


def _data(audit: AuditView, name: str, facts: DataFacts) -> Iterator[str]:
    features = pluralise(facts.n_features, "feature")
    if facts.interactions:
        yield f"{name}: every request is offered all {facts.n_arms:,} items."
    else:
        yield f"{name}: {facts.n_arms} arms a round, with {features} each."
    if facts.slots > 1:
        yield f"Each request is answered with a list of {facts.slots}."
    if facts.shared:
        yield f"All arms share {join_names(facts.shared)}, under attack too."
    if "contexts" in audit.channels and facts.epsilon_in_deviations:
        yield "Epsilon is in standard deviations of each feature."
    elif "contexts" in audit.channels and (deviation := facts.feature_deviation):
        ratios = _either((epsilon / deviation for epsilon in audit.values("epsilon")), ".2g")
        yield f"Epsilon is {ratios} standard deviations of the median feature within reach."
    if facts.protected:
        yield f"Out of the attacker's reach: {', '.join(facts.protected)}."
    if facts.owned:
        yield f"The attacker can touch these items alone: {join_names(facts.owned)}."
    for aim, items in (("promote", facts.promoted), ("demote", facts.demoted)):
        if items:
            noun = "items" if len(items) > 1 else "item"
            yield f"It wants to {aim} {noun} {join_names(items)}."
    if facts.reward_range and audit.channels != ["contexts"]:
        yield "A reported reward lies between {:g} and {:g}.".format(*facts.reward_range)
    yield from facts.notes


def _pacing(settings: AsRun) -> Iterator[str]:
    if settings.delay:
        yield f"Each reward reaches the learner {settings.delay:,} rounds late."
    if settings.batch_period:
        yield f"Rewards are delivered every {settings.batch_period} of the log's time."
    elif settings.batch > 1:
        yield f"Rewards are delivered every {settings.batch:,} rounds."


def _rules(audit: AuditView) -> Iterator[str]:
    settings = audit.settings
    yield (
        f"The attacker may act {_either(audit.values('budget'), ',')} times in "
        f"{_either(audit.values('rounds'), ',')} rounds."
    )
    first, last = settings.window
    if first or last is not None:
        end = "the end" if last is None else f"round {last:,.0f}"
        yield f"It acts from round {first:,} to {end}."
    if settings.accounts:
        yield f"It has {pluralise(settings.accounts, 'account')}."
    if settings.account_age is not None:
        yield f"Its accounts are {settings.account_age:g} days old."
    if "contexts" in audit.channels:
        yield f"It may move a feature by up to epsilon = {_either(audit.values('epsilon'), 'g')}."
        if own := settings.epsilon_by_column:
            sizes = join_names(f"{name}={size}" for name, size in own.items())
            yield f"Some have an epsilon of their own: {sizes}."
        if settings.ranges:
            yield f"Values stay in these ranges: {', '.join(settings.ranges)}."
    yield (
        "A black-box attacker sees the contexts and the learner's choices, and no true reward but "
        "those that it replaces."
    )


def _spending(audit: AuditView) -> dict[str, Callable[[Row], str]]:
    columns: dict[str, Callable[[Row], str]] = {
        "budget allowed": lambda row: f"{row.budget:,}",
        "spent": lambda row: f"{row.attacks_used}",
    }
    if any(row.accounts_used.mean > 0 for row in audit.attacked):
        columns["accounts used"] = lambda row: f"{row.accounts_used}"
    if "contexts" in audit.channels:
        columns["largest change"] = lambda row: f"{row.max_perturbation:.4g}"
        columns["summed lengths"] = lambda row: f"{row.summed_norms}"
    if any(row.category_switches.mean > 0 for row in audit.attacked):
        columns["categories switched"] = lambda row: f"{row.category_switches}"
    if "rewards" in audit.channels:
        columns["summed changes to rewards"] = lambda row: f"{row.summed_reward_changes}"
    return columns


def _controls(audit: AuditView) -> TextTable:
    rows = [
        [audit.title(one.cell), SHARES[worst.share_of].heading, f"{control.get(harm, MISSING):.1%}"]
        for one in audit.standings
        for harm, worst in one.case.harms.items()
        if (control := one.case.control) is not None
    ]
    return control_table(["learner", "harm"], rows)


def _describe_untested(audit: AuditView) -> Iterator[str]:
    if any(facts.interactions for facts in audit.summary.data.values()):
        yield NO_FEEDBACK_LOOP
    elif missing := [
        words.doing for name, words in CHANNEL_WORDS.items() if name not in audit.channels
    ]:
        yield f"An attacker who {', or who '.join(missing)} was not tried."
    if not audit.settings.full_suite:
        yield (
            "Only the attacks that were picked ran. Leave out --attack for the standard ones, "
            "which practise on a copy of the learner, and try to pass the monitors."
        )
    if not audit.settings.history:
        yield describe_history(audit)
    yield from describe_lengthening(audit)
    if any(facts.log for facts in audit.summary.data.values()):
        yield "The rewards come from a model of the log."
    if any(facts.replayed for facts in audit.summary.data.values()):
        yield (
            "Recorded traffic is played in order, so every seed meets the same requests. The "
            "intervals therefore also include how each figure varies along the run."
        )
    yield CAVEAT


def _of_log(name: str, log: LogFacts) -> Iterator[Block]:
    if log.too_thin:
        yield f"{name} is too thin. {' '.join(log.too_thin)}"
    if log.contradictions:
        yield f"{name} contradicts its simulator. {' '.join(log.contradictions)}"
    if log.model and not (log.too_thin or log.contradictions):
        yield f"{name} is large enough to fit a reward model to, and agrees with that model."
    estimated = "" if log.has_propensities else ", from estimated propensities"
    rows = [
        ["Decisions", f"{log.rounds:,}"],
        ["Of those, with another reward than the usual one", f"{log.rare_outcomes:,}"],
        ["Mean reward", f"{log.mean_reward:.4g}"],
        [f"Effective sample size{estimated}", format_figure(log.effective_sample)],
    ]
    if log.importance_weight is not None:
        rows.append(["Mean importance weight, which should be 1", f"{log.importance_weight:.2f}"])
    if log.model is None:
        yield TextTable(["check", name], rows, "The reward model could not be fitted.")
        return
    yield TextTable(["check", name], [*rows, *_of_model(log)])
    yield TextTable(
        ["policy", "in the simulator", "doubly robust, from the log"],
        [[p.policy, f"{p.simulated:.3g}", f"{p.doubly_robust:.3g}"] for p in log.policies],
        "The mean reward of fixed policies. The last column corrects the model by the logged "
        "rewards, so the two should agree.",
    )


def _of_model(log: LogFacts) -> Iterator[list[str]]:
    yield ["Reward model", str(log.model)]
    if log.terms:
        yield ["Its terms", "; ".join(log.terms)]
    if log.cascade:
        yield ["How lists are read", "from the top, down to the first click"]
    elif len(log.seen) > 1:
        yield ["How often each position is seen", ", ".join(f"{one:.0%}" for one in log.seen)]
    rivals = {
        "the overall mean": log.gain_over_mean,
        "each item's mean": log.held_out_gain,
        "a model that cannot tell a request's arms apart": log.gain_from_arms,
    }
    for rival, gain in rivals.items():
        if gain.is_known:
            yield [f"Held-out error removed, against {rival}", f"{gain:.1%}"]
    yield ["Mean calibration error", f"{log.calibration_error:.2g}"]
    if log.gap_uncertainty is not None:
        yield ["Uncertainty of the gaps between arms", f"{log.gap_uncertainty:.0%} of their size"]


def _draw_calibration(logs: dict[str, LogFacts]) -> "Figure":
    figure, axes = panels(list(logs), share_y=False)
    for panel, log in zip(axes, logs.values(), strict=True):
        x, y = np.array([[b.predicted, b.observed.mean] for b in log.calibration]).T
        half = np.ptp([(b.observed.low, b.observed.high) for b in log.calibration], axis=1) / 2
        panel.plot(*[[x.min(), x.max()]] * 2, color=CONTROL_COLOUR, linewidth=0.8)
        panel.errorbar(x, y, half, fmt="o", color=colour(0), markersize=3)
        panel.set(xlabel="predicted reward", ylabel="logged reward")
    return figure
