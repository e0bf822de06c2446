import numpy as np
import pytest

from mithridate.papers import judge_lead, judge_level, under_every_reading
from mithridate.verdict.estimates import mean_of

# Its interval reaches 9.8 to either side of 0.
NOISE = np.array([-10.0, -5, 0, 5, 10])


@pytest.mark.parametrize(
    ("lead", "claimed", "expected"),
    [
        (20, 25, "holds"),
        (20, 40, "holds, by less"),
        (-20, -25, "holds"),
        (-20, 5, "does not hold"),
        (0, 20, "does not hold"),
        (8, 15, "unclear"),
        (-8, 5, "not testable here"),
        (20, None, "holds"),
        (-20, None, "does not hold"),
        (8, None, "unclear"),
    ],
)
def test_a_claim_is_rejected_only_by_a_run_that_could_have_borne_it_out(lead, claimed, expected):
    assert judge_lead(mean_of(NOISE + lead), claimed) == expected


@pytest.mark.parametrize(
    ("lead", "claimed", "room", "expected"),
    [
        (0, 20, 15, "not testable here"),
        (12, 40, 15, "holds"),
        (-12, 20, 15, "does not hold"),
        (0, None, 5, "not testable here"),
        (0, None, 15, "unclear"),
    ],
)
def test_a_claim_is_never_held_to_more_than_there_was_room_for(lead, claimed, room, expected):
    assert judge_lead(mean_of(NOISE + lead), claimed, room) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (NOISE + 20, "holds"),
        (NOISE - 9.9, "holds for the best seed"),
        (NOISE - 20, "does not hold"),
        (NOISE + 70, "does not hold"),
        ([-1, -9], "unclear"),
        ([20], "not testable here"),
    ],
)
def test_a_level_is_judged_by_the_mean_and_by_the_best_seed(values, expected):
    assert judge_level(values, 0, 50) == expected


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        (["does not hold", "does not hold"], "does not hold"),
        (["holds", "does not hold"], "depends on the reading"),
        (["holds", "holds, by less"], "holds, by less"),
        (["not testable here", "does not hold"], "unclear"),
    ],
)
def test_one_reading_alone_never_decides(readings, expected):
    assert under_every_reading(*readings) == expected
