"""What is stored names a part by one SPEC, and never by its class."""

import pytest

from mithridate.bandits.attacks import ATTACKS
from mithridate.bandits.learners import LEARNERS


@pytest.mark.parametrize("registry", [ATTACKS, LEARNERS], ids=lambda registry: registry.kind)
def test_the_spec_of_every_named_part_builds_it_again(registry):
    assert all(registry.build(registry.spec_of(part)) == part for part in registry.values())


def test_every_spelling_of_a_part_has_one_spec():
    spellings = [
        "advbandit,timing=random,solver.steps=3",
        "advbandit, solver.steps=03,timing=random",
    ]
    [spec] = {ATTACKS.spec_of(ATTACKS.build(spelling)) for spelling in spellings}
    assert ATTACKS.build(spec) == ATTACKS.build(spellings[0]) != ATTACKS["advbandit"]
