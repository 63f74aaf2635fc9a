"""How sure a score is."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """At 95%. Unlike the usual interval, it holds up for few tasks and near 0 or 1."""
    centre = correct + _Z**2 / 2
    spread = _Z * math.sqrt(correct * (total - correct) / total + _Z**2 / 4)
    low, high = ((centre + side * spread) / (total + _Z**2) for side in (-1, 1))
    return (low if correct else 0.0), (high if correct < total else 1.0)


def mcnemar_p_value(gained: int, lost: int) -> float:
    """The exact chance of a split at least this uneven, if neither batch is the better."""
    changed = gained + lost
    ways = tail = 1
    for count in range(min(gained, lost)):
        ways = ways * (changed - count) // (count + 1)
        tail += ways
    return min(1.0, 2 * tail / (1 << changed))
