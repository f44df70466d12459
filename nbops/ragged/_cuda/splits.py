"""Splits on a device. These run outside any op, so each says which device and library it works for."""

from typing import Any

import numpy as np

from nbops._core import Array
from nbops._gpu import DeviceArray, compute, empty, hand_back, on_device_of, scan
from nbops._gpu import arange as numbers


def arange(count: int, like: DeviceArray) -> DeviceArray:
    def make(_: Any) -> DeviceArray:
        empty((0, count), np.int64)  # raises for an absurd count
        return numbers(count)

    return compute(make, like)


def prefix_sums(lengths: DeviceArray) -> tuple[DeviceArray, int | None]:
    return compute(lambda _: scan.prefix_sums(lengths), lengths)


def copied_to(splits: Array, like: Any) -> DeviceArray:
    return DeviceArray(on_device_of(splits, like).data, like.origin)


def user_copy(splits: DeviceArray, dtype: np.dtype) -> Any:
    return hand_back(splits.astype(dtype))
