"""What people are shown of a sweep, which its folder keeps for a later report."""

from typing import Literal

from pydantic import BaseModel

from neurosim.sweep.table import Row

FORMAT_VERSION = 1
MOST_ROWS = 100


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    neurosim_version: str
    keys: list[str]
    metrics: list[str]
    best_metric: str
    best: Row | None
    importance: dict[str, dict[str, float | None]]
    counts: dict[Literal["points", "ok", "meets_constraints", "on_front"], int]
    rows: list[Row]
    """The first ones."""
    front: list[Row]
    flawed: dict[str, int] = {}
    """The number of points that each flaw rules out."""
    notes: list[str] = []
