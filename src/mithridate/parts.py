"""The first release's path to `part`. It stays for the programs written against that release."""

from mithridate.core.parts import part

__all__ = ["part"]
