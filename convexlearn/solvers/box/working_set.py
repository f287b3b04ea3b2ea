"""Working-set selection and shrinking for decomposition.

Variables are sorted by group: group g is group_starts[g]:group_starts[g + 1]. `states` holds the bit flags
`CAN_INCREASE` and `CAN_DECREASE`. A group is optimal when no variable that can decrease has a larger gradient than
one that can increase.
"""

import numpy as np

from convexlearn.arrays import Floats, Indices, Mask
from convexlearn.runtime.jit import jit, jit_inner, jit_vectorized_inner

CAN_INCREASE, CAN_DECREASE = 1, 2
FREE = CAN_INCREASE | CAN_DECREASE
#: The columns of `statistics`, which has one row per group: the smallest gradient of a variable that can increase,
#: the largest of one that can decrease, and the estimated multiplier of the group's sum.
MIN_GRADIENT, MAX_GRADIENT, MULTIPLIER = 0, 1, 2
_BIN_COUNT = 512
#: The largest fraction of a working set that is retained from the previous one.
_MAX_RETAINED_FRACTION = 0.35
#: The largest fraction of the violating variables that oversampling draws from.
_MAX_CANDIDATE_FRACTION = 0.8


@jit
def update_states(u: Floats, lower: Floats, upper: Floats, indices: Indices, states: Indices) -> None:
    """Write the bound flags of `u` to `states[indices]`."""
    for k in range(len(u)):
        states[indices[k]] = CAN_INCREASE * (u[k] < upper[k]) + CAN_DECREASE * (u[k] > lower[k])


@jit
def update_group_statistics(
    gradient: Floats, states: Indices, group_starts: Indices, statistics: Floats
) -> float:
    """Fill `statistics`, and return the largest KKT violation."""
    violation = 0.0
    for group in range(len(group_starts) - 1):
        low, high, free_sum, free_count = np.inf, -np.inf, 0.0, 0
        start, stop = group_starts[group], group_starts[group + 1]
        group_gradient, group_states = gradient[start:stop], states[start:stop]
        for k in range(len(group_gradient)):
            low = min(low, group_gradient[k] if group_states[k] & CAN_INCREASE else np.inf)
            high = max(high, group_gradient[k] if group_states[k] & CAN_DECREASE else -np.inf)
            free_sum += group_gradient[k] if group_states[k] == FREE else 0.0
            free_count += group_states[k] == FREE
        midpoint = ((low if np.isfinite(low) else high) + (high if np.isfinite(high) else low)) / 2
        statistics[group, MIN_GRADIENT], statistics[group, MAX_GRADIENT] = low, high
        statistics[group, MULTIPLIER] = (
            free_sum / free_count if free_count else midpoint if np.isfinite(midpoint) else 0.0
        )
        violation = max(violation, high - low)
    return violation


@jit
def find_active_variables(
    gradient: Floats, states: Indices, group_starts: Indices, statistics: Floats, margin: float
) -> Mask:
    """Return the variables that are free, or within `margin` of violating the KKT conditions."""
    is_active = np.empty(len(gradient), np.bool_)
    for group in range(len(group_starts) - 1):
        low, high = statistics[group, MIN_GRADIENT] - margin, statistics[group, MAX_GRADIENT] + margin
        for k in range(group_starts[group], group_starts[group + 1]):
            may_increase = ((states[k] & CAN_INCREASE) > 0) & (gradient[k] <= high)
            is_active[k] = may_increase | (((states[k] & CAN_DECREASE) > 0) & (gradient[k] >= low))
    return is_active


@jit
def select_working_set(
    gradient: Floats,
    states: Indices,
    group_starts: Indices,
    statistics: Floats,
    previous: Indices,
    size: int,
    oversampling: float,
    seed: int,
) -> Indices:
    """Return about `size` sorted indices: free variables of `previous`, and violators in both directions.

    Retaining free variables prevents oscillation between consecutive working sets. The largest violators tend to be
    similar rows, of which only a few need to change, so they are sampled from `oversampling` times as many.
    """
    is_selected, count = np.empty(len(gradient), np.bool_), 0
    is_selected[:] = False
    for k in range(len(previous)):
        index = previous[(k + seed * 7919) % len(previous)]
        if states[index] == FREE and count < size * _MAX_RETAINED_FRACTION:
            is_selected[index] = True
            count += 1
    quota = (size - count) // (2 * len(statistics))
    bins, histogram = np.empty(len(gradient), np.int16), np.empty(4 * (_BIN_COUNT + 1), np.intp)
    for group in range(len(statistics)):
        low, high = statistics[group, MIN_GRADIENT], statistics[group, MAX_GRADIENT]
        if not high > low:
            continue
        members, scale = slice(group_starts[group], group_starts[group + 1]), _BIN_COUNT / (high - low)
        group_bins, group_selection = bins[members], is_selected[members]
        for flag, origin, signed_scale in ((CAN_INCREASE, high, -scale), (CAN_DECREASE, low, scale)):
            _assign_bins(
                gradient[members], states[members], group_selection, flag, origin, signed_scale, group_bins
            )
            first_bin = min(
                max(int((statistics[group, MULTIPLIER] - origin) * signed_scale) + 2, 1), _BIN_COUNT
            )
            _sample_violators(
                group_bins, histogram, first_bin, quota, oversampling, seed * 0.618 % 1, group_selection
            )
    indices, count = np.empty(size + 4 * len(statistics), np.intp), 0
    for k in range(len(is_selected)):
        if is_selected[k]:
            indices[count] = k
            count += 1
    return indices[:count]


@jit_vectorized_inner
def _assign_bins(
    gradient: Floats,
    states: Indices,
    is_selected: Mask,
    flag: int,
    origin: float,
    scale: float,
    bins: Indices,
) -> None:
    """Bin the unselected variables with `flag` by violation, and the others as 0: a linear-time approximate sort."""
    for k in range(len(gradient)):
        rank = min(max((gradient[k] - origin) * scale + 1, 0.0), float(_BIN_COUNT))
        bins[k] = np.int32(rank) * (((states[k] & flag) > 0) & ~is_selected[k])


@jit_inner
def _sample_violators(
    bins: Indices,
    histogram: Indices,
    first_bin: int,
    quota: int,
    oversampling: float,
    phase: float,
    is_selected: Mask,
) -> None:
    """Select the largest violator, and a systematic sample of `quota` variables from the highest bins.

    Violators start at `first_bin`, `phase` in [0, 1) offsets the sample, and `histogram` is a work array.
    """
    histogram[:] = 0
    for k in range(len(bins)):  # Four counters per bin avoid a dependency between consecutive increments.
        histogram[np.uint16(4 * bins[k] + (k & 3))] += 1
    cutoff, candidate_count, top_bin, violator_count = _BIN_COUNT + 1, 0, 0, 0
    for k in range(4 * first_bin, len(histogram)):
        violator_count += histogram[k]
    target_count = max(quota, min(quota * oversampling, _MAX_CANDIDATE_FRACTION * violator_count))
    while cutoff > 1 and candidate_count < target_count:
        cutoff -= 1
        offset = 4 * cutoff
        candidate_count += (
            histogram[offset] + histogram[offset + 1] + histogram[offset + 2] + histogram[offset + 3]
        )
        top_bin = top_bin if top_bin or not candidate_count else cutoff
    rate = quota / max(candidate_count, 1)
    for k in range(len(bins)):
        if bins[k] >= cutoff:
            phase += rate
            if phase >= 1 or bins[k] == top_bin:
                is_selected[k] = True
                top_bin = 0 if bins[k] == top_bin else top_bin
                phase -= phase >= 1
