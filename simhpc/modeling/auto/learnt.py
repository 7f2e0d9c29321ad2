"""What `auto` has learnt from real series. `benchmarks/fit_learn.py` computes these numbers."""

from typing import NamedTuple


class Learnt(NamedTuple):
    # A series without a law:
    bend: float  # the usual change of its slope
    noise: float  # the usual noise of its runs
    kept: float  # the share of a falling slope that goes on
    steeper: float  # the most that a rising slope keeps, as a multiple of its mean
    steady: float  # a rising slope goes on by this power of the rise's steadiness

    # The log odds of a law against such a trend,
    law: float
    term: float  # plus this for each of its terms,
    oddity: float  # less this for uncommon factors,
    turn: float  # for a slope that changes by 1 just beyond the data,
    upturn: float  # for a rise that it gains far ahead,
    lacking: float  # and for each point that is lacking to confirm it,
    law_noise: float  # and less 1 for this much noise

    # How far the interval reaches after one doubling, in logarithms:
    unforeseen: float  # for any series,
    rough: float  # more for one that bends,
    rising: float  # for each unit of a rising slope,
    falling: float  # and upwards for each unit of a falling one
    widening: float  # the power of the doublings with which it grows


LEARNT = Learnt(
    bend=0.271,
    noise=0.0106,
    kept=0.88,
    steeper=1.36,
    steady=0.609,
    law=3.68,
    term=0.574,
    oddity=1.97,
    turn=2.19,
    upturn=22.4,
    lacking=9.71,
    law_noise=0.00697,
    unforeseen=0.051,
    rough=0.446,
    rising=0.276,
    falling=0.45,
    widening=0.868,
)
