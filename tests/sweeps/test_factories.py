"""How users' factories are checked and called."""

import pytest

from mithridate.plugins import finding

FACTS = {"seed": 1, "n_arms": 2, "n_features": 3, "shared_columns": (), "accounts": 4}


@pytest.mark.parametrize(
    ("factory", "given"),
    [
        (lambda: {}, ""),
        (lambda n_arms, accounts: locals(), "accounts n_arms"),
        (lambda **keywords: keywords, "n_arms n_features seed"),
        (lambda accounts, **keywords: [*keywords, "accounts"], "accounts n_arms n_features seed"),
    ],
)
def test_a_factory_is_given_the_facts_that_it_names(factory, given):
    assert sorted(finding.from_callable("attack", factory).make(factory, FACTS)) == given.split()
