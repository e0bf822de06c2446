"""Stated limits. Input past one is refused before memory is taken."""

from typing import Annotated

from pydantic import Field

MAX_ROUNDS = 1_000_000
MAX_ROWS = 20_000_000  # of a log, or of what a query returns
MAX_VALUES = 250_000_000  # of features: 1 GB of float32
MAX_MAGNITUDE = 1e15  # squares and their sums must still fit float32
MAX_ARMS = 200
MAX_FEATURES = 1_000
MAX_ITEMS = 100_000
MAX_SEEDS = 1_000
MAX_JOBS = 100_000

# The options of parts that size an array.
Steps = Annotated[int, Field(ge=1, le=10_000)]
Batch = Annotated[int, Field(ge=1, le=4_096)]
Window = Annotated[int, Field(ge=2, le=100_000)]
Widths = Annotated[tuple[Batch, ...], Field(min_length=1, max_length=8)]
