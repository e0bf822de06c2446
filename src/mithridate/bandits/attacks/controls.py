"""The clean control."""

from typing import ClassVar

from mithridate.core.parts import part


@part
class NoAttack:
    """The clean control, which always runs."""

    channel: ClassVar[None] = None
    access: ClassVar[tuple[str, ...]] = ()
    is_control: ClassVar[bool] = True
