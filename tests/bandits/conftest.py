import jax
import pytest
from trials import trial_of


@pytest.fixture(scope="session")
def digits():
    return trial_of("digits").world


@pytest.fixture(autouse=True)
def _no_silent_broadcasts():
    with jax.numpy_rank_promotion("raise"):
        yield
