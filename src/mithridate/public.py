"""The public names, which the package imports on first use."""

from mithridate.bandits.audit.api import audit
from mithridate.bandits.audit.comparing import compare
from mithridate.bandits.audit.hardening.api import harden
from mithridate.own_loop import attacker
from mithridate.populations.study.api import population
from mithridate.result import Result, load
from mithridate.sweeps import run

__all__ = ["Result", "attacker", "audit", "compare", "harden", "load", "population", "run"]
