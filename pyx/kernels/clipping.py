"""The norm of a step's gradients, of portable/kernels/clipping.h."""

from packgrad.core.blocks import Blocks
from packgrad.core.counterparts import BuiltIn
from packgrad.core.kernel import Kernel

#: The size of the opaque wire that holds a sum of squares, which is a double.
SUM_SIZE = 2


class SumSquares(Kernel):
    """(g[, the sum so far])"""

    def __init__(self, size: int, continues: bool) -> None:
        blocks = Blocks(size, (0,), step=8, whole_result=True)
        super().__init__([size] + [SUM_SIZE] * continues, SUM_SIZE, blocks=blocks)
        self.c_counterpart = BuiltIn("clipping", "pg_sum_squares")


class ClippedMeanFactor(Kernel):
    """(the sum of squares): the clock's mean factor, lowered until the norm is at most `most`."""

    def __init__(self, most: float) -> None:
        super().__init__([SUM_SIZE], 1)
        self.c_counterpart = BuiltIn(
            "clipping", "pg_clipped_mean_factor", "pg_clip", {"most": most}
        )
