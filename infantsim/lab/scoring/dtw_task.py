"""The variants of dynamic time warping (DTW), and one distance matrix to compute.

| Variant | Frame distance | Weight of a diagonal step | Normalization |
|---|---|---|---|
| `abx` (fastabx) | angle / pi | 1 | length of the best path |
| `lextest` (CDI-Lextest) | Euclidean | 1 | none |
| `metaeval` (MetaEval's vowel test) | 1 - cosine | 2 | sum of the two token lengths |
"""

from dataclasses import dataclass
from typing import Literal

from infantsim.lab.scoring.frame_blocks import Block
from infantsim.units import Doubles

Variant = Literal["abx", "lextest", "metaeval"]

COST_SCALES: dict[Variant, float] = {"abx": 2.0**24, "lextest": 1.0, "metaeval": 2.0**40}
"""Local costs are scaled by this and rounded, so that equal paths have equal sums in any order."""
DIAGONAL_WEIGHTS: dict[Variant, float] = {"abx": 1.0, "lextest": 1.0, "metaeval": 2.0}


@dataclass
class DtwTask:
    """A back end writes the best paths' scaled costs to `distances`, and for `abx` divides them by the path length."""

    row_blocks: list[Block]
    column_blocks: list[Block]
    distances: Doubles

    @property
    def is_square(self) -> bool:
        return self.row_blocks is self.column_blocks
