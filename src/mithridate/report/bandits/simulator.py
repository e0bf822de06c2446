"""Can the simulator be trusted?"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mithridate.core.statistics import figure
from mithridate.report.bandits.audit import Audit
from mithridate.report.charts import CONTROL_COLOUR, colour, panels
from mithridate.report.page import Block, Chart, Table
from mithridate.verdict.summaries.logs import LogFacts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def blocks(audit: Audit) -> list[Block]:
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
        *([Chart(_CALIBRATION, partial(_calibration, fitted))] if fitted else []),
        audit.table(
            [row for row in audit.results if row.data in logs],
            {"rounds without support": lambda row: f"{row.unsupported:.1%}"},
            "How often the learner played an arm that the logged policy would hardly ever choose.",
        ),
    ]


_CALIBRATION = (
    "Held-out predictions against the logged rewards, in ten groups with 95% intervals. "
    "A calibrated model lies on the line."
)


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
        [f"Effective sample size{estimated}", figure(log.effective_sample)],
    ]
    if log.importance_weight is not None:
        rows.append(["Mean importance weight, which should be 1", f"{log.importance_weight:.2f}"])
    if log.model is None:
        yield Table(["check", name], rows, "The reward model could not be fitted.")
        return
    yield Table(["check", name], [*rows, *_of_model(log)])
    yield Table(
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


def _calibration(logs: dict[str, LogFacts]) -> "Figure":
    figure, axes = panels(list(logs), share_y=False)
    for panel, log in zip(axes, logs.values(), strict=True):
        x, y = np.array([[b.predicted, b.observed.mean] for b in log.calibration]).T
        half = np.ptp([(b.observed.low, b.observed.high) for b in log.calibration], axis=1) / 2
        panel.plot(*[[x.min(), x.max()]] * 2, color=CONTROL_COLOUR, linewidth=0.8)
        panel.errorbar(x, y, half, fmt="o", color=colour(0), markersize=3)
        panel.set(xlabel="predicted reward", ylabel="logged reward")
    return figure
