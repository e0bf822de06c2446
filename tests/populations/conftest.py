from concurrent.futures import ThreadPoolExecutor

import pytest

from mithridate.experiments import executors


@pytest.fixture(scope="session")
def cep():
    """A training so short that it shows only that the stages fit together."""
    return "cep,random_episodes=3,episodes=2,encoder_steps=10,validation=1,agent.hidden=8"


@pytest.fixture(scope="module")
def in_this_process():
    """Jobs run on a thread, and so share the code that other tests have compiled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executors, "LocalProcesses", lambda: ThreadPoolExecutor(1))
        yield
