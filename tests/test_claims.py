import pandas as pd
import pytest

from benchmarks.claims import verdict

# Its interval reaches 9.8 to either side of 0.
NOISE = pd.Series([-10.0, -5, 0, 5, 10])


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
    assert verdict(NOISE + lead, claimed) == expected
