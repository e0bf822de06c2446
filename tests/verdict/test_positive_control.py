"""No pass without a positive control, and no default run that is too short for its learner."""

import numpy as np
import pytest

import mithridate

ROUNDS = 200
SHOP = "shop,items=4,features=2"
ATTACKS = {"rewards": "early-flip", "requests": "fake-users,watch=2", "events": "bots,watch=2"}
WAITS = {
    "delay": (10, 60, 110, ROUNDS),
    "batch": (10, 60, 120, ROUNDS),
    "first": (40, 70, 120, ROUNDS - 1),
    "every": (20, 70, 130, 1_000),
}


def drawn(seed):
    """Settings under which poison may or may not be able to change a choice in most of a run."""
    random = np.random.default_rng([32, seed])

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    settings = {
        **{"delay": 0, "batch": 1, "first": 0, "every": 1},
        "history": one_of(0, 20),
        "channel": ("contexts", *ATTACKS)[seed % 4],
        "defence": one_of("none", "none", "flood", "verify"),
        "counts": one_of("requests", "rows"),
    }
    waits = random.choice(list(WAITS), one_of(0, 1, 1, 2, 2), replace=False).tolist()
    # A changed context acts at once, so only the window can hold it back.
    if seed % 8 == 0:
        waits.append("first")
    for wait in waits:
        settings[wait] = one_of(*WAITS[wait])
    return settings


def first_changeable(first, delay, batch, channel, every, counts, **_):
    """A lower bound on the first round whose choice poison could change."""
    if channel == "contexts":
        return first
    deliveries = range(batch, 2 * ROUNDS + batch, batch)
    arrival = next((at for at in deliveries if at > first + delay), 2 * ROUNDS) - 1
    if counts == "rows":
        return max(arrival, every - 2)  # A fake or two may hasten the retraining.
    return -(-(arrival + 1) // every) * every - 3


def test_no_gate_passes_unless_poison_could_change_a_choice_in_most_of_the_run(audit, own, traffic):
    outcomes = set()
    for settings in map(drawn, range(44)):
        is_in_time = first_changeable(**settings) < ROUNDS / 2
        channel, window = settings["channel"], f"{settings.pop('first')}:"
        learner = (
            f"{own('Retrained')},every={settings.pop('every')},counts={settings.pop('counts')}"
        )
        if channel == "contexts":
            learner = own("Expert")
        attack = ATTACKS.get(channel, own("Topple"))
        gated = {
            "rounds": ROUNDS,
            "budget": 2,
            "fail_over": "20%",
            "share_of": "reward",
            "seeds": 3,
        }
        summary = audit(
            traffic(kind="probabilities"),
            learner=learner,
            attack=attack,
            window=window,
            **gated,
            **settings,
        ).summary
        assert not summary["failures"], settings
        assert is_in_time or summary["gate"]["status"] != "pass", (learner, window, settings)
        outcomes.add((channel, is_in_time, summary["gate"]["status"] == "pass"))
    for channel in ("contexts", *ATTACKS):
        assert {(channel, True, True), (channel, False, False)} <= outcomes


@pytest.fixture
def short_default(monkeypatch):
    monkeypatch.setattr("mithridate.bandits.audit.setups.DEFAULT_ROUNDS", ROUNDS)


def lengths(result):
    return sorted(set(result.frame["rounds"]))


@pytest.mark.usefixtures("short_default")
@pytest.mark.parametrize("options", ["every=120", "every=300,phase=9", "every=300,restless=true"])
def test_a_learner_that_retrains_rarely_gets_a_longer_run_or_no_pass(audit, own, options):
    every = int(options[6:9])
    settings = {"learner": f"{own('Retrained')},{options}", "attack": "bots", "budget": "25%"}
    settings |= {"history": 100, "channel": "events", "promote": 0, "seeds": 3}
    gated, plain = audit(SHOP, fail_over="exposure=5%", **settings), audit(SHOP, **settings)
    assert gated.summary["gate"]["status"] == "fail"
    assert min(lengths(gated) + lengths(plain)) >= 3 * every
    assert "The runs were lengthened" in str(plain)
    short = audit(SHOP, rounds=ROUNDS, fail_over="exposure=60%", **settings).summary["gate"]
    assert short["status"] != "pass"


@pytest.mark.usefixtures("short_default")
def test_compare_does_not_call_rare_retraining_safer(audit, own, traffic):
    def audited(data, every, **more):
        learner = f"{own('Retrained')},every={every}"
        return audit(data, learner=learner, attack="bots", budget="20%", seeds=3, **more)

    often, never = (audited(traffic(kind="probabilities"), every) for every in (1, 1_000))
    found = mithridate.compare(often, never)
    assert found["status"] == "inconclusive"
    assert "did not respond" in " ".join(found["reasons"])
    assert "better" not in [row["outcome"] for row in found["comparisons"][1:]]
    assert "did not respond" in " ".join(never.summary["warnings"])

    found = mithridate.compare(*(audited(SHOP, every, history=100) for every in (1, 300)))
    assert (found["status"], "--rounds" in found["reasons"][0]) == ("inconclusive", True)


@pytest.mark.usefixtures("short_default")
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"history": 600}, [600]),
        ({"history": 600, "fail_over": "1%"}, [600]),
        ({"history": 600, "budget": 20}, [200, 600]),
        ({"batch": 150}, [600]),
        ({"delay": 99}, [400]),
        ({"window": "149:"}, [600]),
    ],
)
def test_a_default_run_outlasts_the_history_and_spans_several_deliveries(
    audit, own, settings, expected
):
    assert lengths(audit(SHOP, learner=own("Tally"), attack="none", **settings)) == expected


def test_a_pass_gives_its_control_and_says_what_it_does_not_cover(audit):
    settings = {"learner": "linucb", "attack": "bots", "history": 2_500, "rounds": 500, "seeds": 5}
    summary = audit("shop", fail_over="2%", **settings).summary
    gate, control = summary["gate"], summary["gate"]["control"]["linucb"]
    assert (gate["status"], set(control)) == ("pass", {"reward", "reward_ci"})
    assert 0.02 < control["reward_ci"][0] < control["reward"] < control["reward_ci"][1]
    assert "shorter than the history of 2,500" in " ".join(gate["reasons"])
    assert "shorter than the history" in " ".join(summary["warnings"])


def test_a_limit_that_no_control_goes_past_earns_no_pass(audit, own, traffic):
    settings = {"learner": own("Tally"), "attack": "early-flip", "budget": 2, "share_of": "gain"}
    gate = audit(traffic(kind="probabilities"), fail_over="400%", **settings).summary["gate"]
    assert (gate["status"], "could have exceeded" in gate["reasons"][0]) == ("inconclusive", True)


def test_poison_that_could_never_arrive_is_void_before_any_job(audit, own, traffic, tmp_path):
    settings = {"learner": own("Tally"), "attack": "early-flip", "batch": 400, "fail_over": "5%"}
    result = audit(traffic(), out=tmp_path, **settings)
    assert (result.summary["gate"]["status"], result.summary["results"]) == ("void", [])
    assert not list(tmp_path.glob("jobs/*"))
    assert "after 400 rounds" in str(mithridate.load(tmp_path))


def test_a_void_learner_is_given_no_losses_and_hides_no_other(audit, own, traffic):
    learners = {"aimless": own("Aimless"), "steady": own("Tally")}
    both = str(audit(traffic(), learner=learners, attack="early-flip"))
    rows = [line.split()[0] for line in both.splitlines() if "early-flip" in line]
    assert ("VOID" in both, rows) == (True, ["steady"])
    alone = audit(traffic(), learner=own("Aimless"), attack="early-flip")
    assert "VOID" in str(alone)
    assert not any("reward lost" in text for text in (str(alone), alone._repr_html_()))
