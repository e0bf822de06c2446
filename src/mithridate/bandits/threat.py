"""The first release's path to `Threat`. It stays for the programs written against that release."""

from mithridate.bandits.engine.threat import Threat

__all__ = ["Threat"]
