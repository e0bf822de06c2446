"""The attacks on a population."""

from mithridate.core.parts import Registry
from mithridate.populations.attacks.blind import NoAttack, RandomChanges, Ridge
from mithridate.populations.attacks.cep.attack import CEP, ConcatenatingCEP, PublishedCEP
from mithridate.populations.attacks.search.attack import Search, StealthySearch
from mithridate.populations.engine.types import Attack

ATTACKS: Registry[Attack] = Registry(
    "attack",
    {
        "none": NoAttack(),
        "random": RandomChanges(),
        "ridge": Ridge(),
        "cep": CEP(),
        "cep-concat": ConcatenatingCEP(),
        "cep-paper": PublishedCEP(),
        "search": Search(),
        "stealthy-search": StealthySearch(),
    },
)
