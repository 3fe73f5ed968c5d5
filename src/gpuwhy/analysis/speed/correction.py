"""Takes the profiler's own cost out of the shares, by the steps that were timed unobserved."""

from __future__ import annotations

from gpuwhy.analysis.speed.slices import Cause

# Observing costs time at each driver call, and a little wherever Python runs.
_WEIGHTS = {
    Cause.LAUNCHES: 1.0,
    Cause.HOST_SYNC: 1.0,
    Cause.DATA_PARALLEL: 1.0,
    Cause.BETWEEN_KERNELS: 1.0,
    Cause.COMPUTING: 0.5,
    Cause.ALLOCATOR: 0.2,
    Cause.HOST_COMPUTE: 0.2,
    Cause.INPUT: 0.2,
}
MOST_OF_A_SHARE = 0.6
CHANCE = 1.25  # Two stretches of the same loop may differ by this factor.
REST_VARIES = 2.0  # And their idle times by this one.
LEAST_REST = 0.05


def corrected(shares: dict[Cause, float], unobserved_ns: float) -> dict[Cause, float] | None:
    """None if observing cannot explain the difference: the later steps then did other work."""
    observed = sum(shares.values())
    pool = sum(_WEIGHTS.get(cause, 0) * time for cause, time in shares.items())
    cost = min(max(observed - unobserved_ns, 0), MOST_OF_A_SHARE * pool)
    if not 1 / CHANCE <= unobserved_ns / (observed - cost) <= CHANCE:
        return None
    part = cost / pool if pool else 0
    left = {cause: time * (1 - part * _WEIGHTS.get(cause, 0)) for cause, time in shares.items()}
    # What remains is chance. Kernels vary far less than the host does, so they bear it only if the rest cannot.
    rest = observed - cost - left[Cause.GPU]
    is_enough = (
        rest > LEAST_REST * observed and 1 / REST_VARIES <= (unobserved_ns - left[Cause.GPU]) / rest <= REST_VARIES
    )
    steady = left[Cause.GPU] if is_enough else 0
    scale = (unobserved_ns - steady) / (observed - cost - steady)
    return {cause: time if steady and cause == Cause.GPU else scale * time for cause, time in left.items()}
