import pytest

from mithridate.plugins import finding


@pytest.fixture(scope="session")
def cep():
    """A training so short that it shows only that the stages fit together."""
    return "cep,random_episodes=3,episodes=2,encoder_steps=10,validation=1,agent.hidden=8"


@pytest.fixture(autouse=True)
def _checked_in_this_process(monkeypatch):
    """Starting a child for every agent and world would take most of these tests' time."""
    monkeypatch.setattr(finding, "in_child", lambda function, *arguments: function(*arguments))
