"""Sorting retained rows on their device, with the interface of `sorting.Sorted`.

No shape depends on a value, so nothing waits for the device: the negatives and the positives share
one sorted array, and differ in their weights. Leading axes are independent problems, such as
classes. A value for each group has a last axis of groups, if there are any.
"""

from functools import cached_property

import torch
from torch import Tensor

from tallymark.statistics.segments import Groups
from tallymark.statistics.sorting import split_weights


class DeviceOrder:
    """Scores in ascending order along the last axis, within each group."""

    def __init__(self, scores: Tensor, groups: Groups | None) -> None:
        if scores.is_floating_point():  # Only rows of weight 0 hold NaN, but it breaks searches.
            scores = scores.nan_to_num(0.0, torch.inf, -torch.inf)
        self._keys, self.order = scores.contiguous().sort()
        self.groups = groups
        if groups is not None:
            length = scores.shape[-1]
            ranks = torch.searchsorted(self._keys, self._keys)
            self._keys, order = (groups.codes.long()[self.order] * length + ranks).sort()
            self.order, self._codes = self.order.gather(-1, order), self._keys // length
            starts = torch.arange(groups.total + 1, device=scores.device) * length
            starts = starts.expand(*scores.shape[:-1], -1).contiguous()
            self.group_bounds = torch.searchsorted(self._keys, starts)

    @cached_property
    def tie_starts(self) -> Tensor:
        return torch.searchsorted(self._keys, self._keys)

    @cached_property
    def tie_stops(self) -> Tensor:
        return torch.searchsorted(self._keys, self._keys, right=True)

    def reorder(self, values: Tensor) -> Tensor:
        return values.expand_as(self.order).gather(-1, self.order)

    def spread(self, per_group: Tensor) -> Tensor:
        """Its group's value, for each row."""
        return per_group[..., None] if self.groups is None else per_group.gather(-1, self._codes)

    def sum_groups(self, values: Tensor) -> Tensor:
        if self.groups is None:
            return values.sum(-1, dtype=torch.float64)
        return self.read_totals(self.compute_prefix_sums(values))

    def read_totals(self, prefix_sums: list[Tensor]) -> Tensor:
        parts = [
            sums[..., -1] if self.groups is None else sums.gather(-1, self.group_bounds).diff()
            for sums in prefix_sums
        ]
        return sum(parts[1:], parts[0]).double()

    def compute_prefix_sums(self, values: Tensor) -> list[Tensor]:
        """Cumulative sums from 0, in parts whose differences keep the digits of a light group."""
        if values.dtype == torch.bool:
            parts, dtype = [values], torch.int32 if values.shape[-1] < 2**31 else torch.int64
        else:
            parts, dtype = [values.double()], torch.float64
            for _ in range(1 if self.groups is None else 2):
                parts[-1:] = split_weights(parts[-1], 2 * parts[-1].abs().sum(-1, keepdim=True))
        return [torch.nn.functional.pad(part, (1, 0)).cumsum(-1, dtype=dtype) for part in parts]


class DeviceSorted:
    """The rows of one side. Queries must share its `DeviceOrder`."""

    parallel_size = 0
    """Other threads would use other CUDA streams."""

    def __init__(self, runs: DeviceOrder, weights: Tensor) -> None:
        self.runs, self.weights = runs, weights

    @cached_property
    def _prefix_sums(self) -> list[Tensor]:
        return self.runs.compute_prefix_sums(self.weights)

    @cached_property
    def total(self) -> Tensor:
        return self.runs.read_totals(self._prefix_sums)

    def _sum_to_end(self, indices: Tensor, is_upwards: bool) -> Tensor:
        """The weight between each index and the end, or the start, of its group."""
        runs, parts = self.runs, []
        for sums in self._prefix_sums:
            if runs.groups is not None:
                bounds = runs.group_bounds[..., 1:] if is_upwards else runs.group_bounds[..., :-1]
                end = runs.spread(sums.gather(-1, bounds))
            elif is_upwards:
                end = sums[..., -1:]
            else:
                parts.append(sums.gather(-1, indices))
                continue
            parts.append(end.double() - sums.gather(-1, indices))
        total = sum(parts[1:], parts[0])
        return total if is_upwards or runs.groups is None else -total

    def below(self, queries: DeviceSorted, inclusive: bool) -> Tensor:
        return self._sum_to_end(self.runs.tie_stops if inclusive else self.runs.tie_starts, False)

    def above(self, queries: DeviceSorted, inclusive: bool) -> Tensor:
        return self._sum_to_end(self.runs.tie_starts if inclusive else self.runs.tie_stops, True)

    def sum_of(self, terms: Tensor) -> Tensor:
        """For each group, the weighted sum of one term for each row."""
        if self.weights.dtype == torch.bool:
            return self.runs.sum_groups(terms.where(self.weights, 0))
        return self.runs.sum_groups((terms * self.weights).where(self.weights != 0, 0))


def sort_by_class(
    is_positive: Tensor, scores: Tensor, weights: Tensor, groups: Groups | None
) -> list[DeviceSorted]:
    """The negatives and the positives. Unweighted rows have a mask as their `weights`."""
    order = DeviceOrder(scores, groups)
    if weights.dtype == torch.bool:  # One gather then fetches the class and the mask.
        sides = order.reorder((is_positive.view(torch.int8) + 1) * weights)
        return [DeviceSorted(order, sides == side) for side in (1, 2)]
    is_positive, weights = order.reorder(is_positive), order.reorder(weights).double()
    return [DeviceSorted(order, weights * side) for side in (~is_positive, is_positive)]


def sort_against_all(
    is_member: Tensor, scores: Tensor, weights: Tensor, groups: Groups | None, tags: Tensor
) -> tuple[DeviceSorted, DeviceSorted, Tensor]:
    others, members = sort_by_class(is_member, scores, weights, groups)
    everyone = DeviceSorted(members.runs, others.weights + members.weights)
    return members, everyone, members.runs.reorder(tags)
