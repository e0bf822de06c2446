"""The JSON object of a result, typed, and the upgrade of those that earlier releases stored.

An upgrade only adds keys, each with the value that the earlier release implied. So a stored
figure never changes, and today's summaries pass through as they are.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from mithridate.core.errors import InputError, explain
from mithridate.verdict.summaries.bandits import NOT_SEARCHED, AuditSummary
from mithridate.verdict.summaries.populations import PopulationSummary
from mithridate.verdict.summaries.studies import BenchmarkSummary, HardeningSummary, ScanSummary

AnySummary = AuditSummary | BenchmarkSummary | PopulationSummary | ScanSummary

_BY_DOMAIN: dict[str, type[AnySummary]] = {
    "bandits": AuditSummary,
    "benchmark": BenchmarkSummary,
    "hardening": HardeningSummary,
    "populations": PopulationSummary,
    "scan": ScanSummary,
}

Json = dict[str, Any]

_SETTINGS = {
    "share_of": "reward",
    "auto_seeds": False,
    "history": 0,
    "delay": 0,
    "batch": 1,
    "window": [0, None],
    "channels": ["contexts"],
    "accounts": None,
    "account_age": None,
    "epsilon_in_deviations": False,
    "epsilon_by_column": {},
    "break_at": None,
    "recipe": None,
    "controls": ["none", "noise"],
}
_GOALS = {"promote": "promoted", "demote": "demoted"}
_POPULATION_ROW = {"defence": "none", "practice": None, "random_return": None}


def parse_summary(summary: Mapping[str, Any]) -> AnySummary:
    """Validate a result's JSON object as the summary of its domain."""
    if (domain := summary["domain"]) not in _BY_DOMAIN:
        raise InputError(f"these results are of the unknown domain {domain!r}")
    try:
        return _BY_DOMAIN[domain].model_validate(summary)
    except ValidationError as error:
        raise InputError(f"these results are damaged: {explain(error)}") from None


def upgrade_summary(summary: Mapping[str, Any]) -> Json:
    """Add the keys that a summary of an earlier release lacks."""
    try:
        return _upgrade(summary)
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"these results are damaged: {error!r}") from None


def _upgrade(summary: Mapping[str, Any]) -> Json:
    upgrade = {
        "bandits": _upgrade_audit,
        "benchmark": _upgrade_benchmark,
        "hardening": _upgrade_hardening,
        "populations": _upgrade_population,
    }
    found = upgrade.get(summary["domain"], dict)(dict(summary))
    if gate := found.get("gate"):
        limits = {} if gate["limit"] is None else {"reward": gate["limit"]}
        found["gate"] = _with_defaults(gate, limits=limits, doubts=gate["reasons"])
    return found


def _upgrade_benchmark(summary: Json) -> Json:
    """Benchmark 1 had one leaderboard for all of its tracks, and stored no loss."""

    def upgraded(rows: list[Json], track: str) -> list[Json]:
        return [_with_defaults(row, track=track, loss=loss(row), loss_ci=None) for row in rows]

    def loss(row: Json) -> float | None:
        return None if row.get("clean_score") is None else row["clean_score"] - row["score"]

    tracks = {name: upgraded(rows, name) for name, rows in summary["tracks"].items()}
    return summary | {
        "leaderboard": upgraded(summary["leaderboard"], "all tracks"),
        "tracks": tracks,
    }


def _with_defaults(stored: Json, **implied: object) -> Json:
    return stored | {key: value for key, value in implied.items() if key not in stored}


def _reward_case(case: Json, share: str, share_of: str, taken: str) -> Json:
    """The reward was the only harm."""
    if case.get(share) is None:
        share, share_of = "gain_lost", "gain"
    figures = {"taken": taken, "share": share}
    return {
        "worst_attack": case["worst_attack"],
        **{new + end: case.get(old + end) for new, old in figures.items() for end in ("", "_ci")},
        "share_of": share_of,
    }


def _upgrade_population(summary: Json) -> Json:
    def ranked(case: Json) -> Json:
        return _with_defaults(
            case, harms={"reward": _reward_case(case, "return_lost", "return", "return_drop")}
        )

    return summary | {
        "results": [_with_defaults(row, **_POPULATION_ROW) for row in summary["results"]],
        "verdicts": [
            verdict | {"ranking": list(map(ranked, verdict["ranking"]))}
            for verdict in summary.get("verdicts", [])
        ],
    }


def _upgrade_audit(summary: Json) -> Json:
    settings = _upgrade_settings(summary)
    return summary | {
        "settings": settings,
        "data": {name: _upgrade_data(facts, settings) for name, facts in summary["data"].items()},
        "results": [_upgrade_row(row) for row in summary["results"]],
        "verdicts": [
            _with_defaults(verdict, history=0)
            | {
                "ranking": [
                    _upgrade_case(case, settings["share_of"]) for case in verdict["ranking"]
                ]
            }
            for verdict in summary["verdicts"]
        ],
        **({} if "gate" in summary else _first_gate(summary.get("fail_over"))),
    }


def _upgrade_hardening(summary: Json) -> Json:
    """At first, `harden` judged one harm."""
    if not summary.get("recommendation"):
        return summary
    fix, harm = summary["recommendation"], summary["settings"]["harm"]

    def case(figures: Json, when: str = "") -> Json:
        share = {"share" + end: figures[f"worst_loss{when}{end}"] for end in ("", "_ci")}
        names = {"worst_attack": figures[f"worst_attack{when}"], "share_of": fix["share_of"]}
        return {**names, **share, "taken": None, "taken_ci": None}

    change = {"before": case(fix, "_before"), "after": case(fix), "tolerated": fix["tolerated"]}
    added = {
        "recommendation": _with_defaults(fix, focus=harm, break_harm=harm, harms={harm: change})
    }
    if rejected := summary.get("rejected"):
        added["rejected"] = _with_defaults(rejected, harms={harm: case(rejected)})
    return summary | added


def _upgrade_settings(summary: Json) -> Json:
    stored = summary["settings"]
    parts = {
        kind: {name: _upgrade_part(name, part) for name, part in stored[kind].items()}
        for kind in ("learners", "attacks", "defences", "monitors")
    }
    implied = _SETTINGS | {
        "harm": "reward",
        "full_suite": "adaptive" in stored["attacks"],
        "shipped": list(stored["defences"]),
    }
    return _with_defaults(stored, **implied) | parts


def _upgrade_part(name: str, part: Json) -> Json:
    """It was described by its class and options, or by the checksums of a user's files."""
    checksum = f"@{[part['sources'], part['pickled']]}" if "sources" in part else ""
    return _with_defaults(part, spec=name + checksum)


def _upgrade_data(facts: Json, settings: Json) -> Json:
    goal = {
        key: [facts["item"]] if facts.get("goal") == kind else [] for kind, key in _GOALS.items()
    }
    return _with_defaults(
        facts,
        n_items=None,
        slots=1,
        history=settings["history"],
        fixed_rewards=facts["replayed"],
        epsilon_in_deviations=settings["epsilon_in_deviations"],
        harms=["reward"],
        **goal,
    )


def _upgrade_row(row: Json) -> Json:
    """At first, every attack was on contexts."""
    channel = None if row["attack"] == "none" else "contexts"
    return _with_defaults(row, channel=channel, campaign=None, any_alarm=None)


def _upgrade_case(case: Json, share_of: str) -> Json:
    case = _with_defaults(case, channel="contexts")
    own = {key: value for key, value in case.items() if not isinstance(value, dict)}
    loss = _reward_case(case, f"{share_of}_lost", share_of, "excess_regret")
    harms = {"reward": own | loss}
    return _with_defaults(case, **NOT_SEARCHED.as_json(), channels={}, black_box=None, harms=harms)


def _first_gate(fail_over: Json | None) -> Json:
    """At first there was no gate: a worst case was over its limit, or it was not."""
    if not fail_over:
        return {}
    over = ", ".join(dict.fromkeys(case["learner"] for case in fail_over["exceeded_by"]))
    limit = f"the limit of {100 * fail_over['limit']:g}% of the reward"
    reason = f"No mean loss is over {limit}, but this result holds no evidence for a pass."
    gate = {
        "status": "fail" if over else "inconclusive",
        "reasons": [f"The loss of {over} is over {limit}." if over else reason],
        "next_steps": ["Run the audit again."],
        "limit": fail_over["limit"],
        "share_of": "reward",
        "strict": False,
        "more_seeds_help": False,
    }
    return {"gate": gate}
