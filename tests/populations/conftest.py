import pytest


@pytest.fixture(scope="session")
def cep():
    """A training so short that it shows only that the stages fit together."""
    return "cep,random_episodes=3,episodes=2,encoder_steps=10,validation=1,agent.hidden=8"
