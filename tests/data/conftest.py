import numpy as np
import pandas as pd
import pytest

from mithridate import InputError
from mithridate.bandits.worlds import open_world


@pytest.fixture(scope="session")
def ratings():
    """40 users who each rated 30 of 60 items."""
    random = np.random.default_rng(0)
    rows = [
        (user + 1, item + 1, random.integers(1, 11) / 2, 964_982_703 + item)
        for user in range(40)
        for item in random.choice(60, 30, replace=False)
    ]
    return pd.DataFrame(rows, columns=["userId", "movieId", "rating", "timestamp"])


@pytest.fixture(scope="session")
def clean_checksum(ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "ratings.csv"
    ratings.to_csv(path, index=False)
    return open_world(str(path)).checksum


@pytest.fixture
def refusal():
    """The message with which some data is refused, which must be one line."""

    def message(spec):
        with pytest.raises(InputError) as caught:
            open_world(str(spec))
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return message
