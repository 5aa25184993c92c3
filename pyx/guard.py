"""The settings of portable/runtime/guard.h, which decides how much of a gradient a step takes."""

from typing import NamedTuple


class GuardRule(NamedTuple):
    """With every default, steps are left as they are."""

    #: 0, or the most that the norm of a step's mean gradient may be.
    clip: float = 0.0
    #: 0, or the share of its squared error that a careful step may remove.
    share: float = 0.0
    #: How many times the learning rate a gradient acts with, over all the steps that it enters.
    lasting: float = 1.0
    #: A batch is wild if its step, to first order and times this, would remove all its loss.
    overshoot: float = 0.0
    #: How many times longer momentum makes the steps.
    inertia: float = 1.0
    #: Among how many a step's allowance is divided. Online, each layer is updated by itself.
    parts: float = 1.0
    #: Whether the loss is one of probabilities, which has a scale of its own.
    of_classes: bool = False


#: The fields of `pg_guard`, in order. They are stored in checkpoints and blobs.
GUARD_STATE = (
    *("usual", "peak", "suited", "first_samples", "earned", "wild"),
    *("total", "largest", "logs", "error"),
)
