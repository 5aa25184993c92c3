"""The numbers of the rule that several modules go by."""

#: As in portable/kernels/prototypes.h.
FACTORY_LESSONS, MOST_LESSONS, FIRST_LESSONS = 32, 2**18, 3
#: A lesson counts less if it lies this many times as far out as the factory's outer samples.
REACH = 4
