"""Baselines that round at random, and so are unbiased."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from testbed.codec.base import Array, Coded, Context, Floats, Shape
from testbed.codec.baseline import Baseline, as_floats
from testbed.codec.bits import (
    SHORT_BYTES,
    Integers,
    read_run_lengths,
    read_shorts,
    write_run_lengths,
    write_shorts,
)
from testbed.codec.layout import split_values
from testbed.core.settings import BadKey, Settings

Step = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_LARGEST_LEVEL = 2**30
_BUCKET = np.dtype("<u4")


class Qsgd(Baseline):
    """QSGD (Alistarh et al., 2017): random rounding to levels of each bucket's norm."""

    class Options(Settings):
        levels: Annotated[int, Field(ge=1, le=2**23)] = 7
        """The levels above zero. The paper's "4 bits" are 7."""
        bucket: Annotated[int, Field(ge=1, lt=2**32)] = 512
        """So many values of an array share a norm."""
        norm: Literal["max", "l2"] = "max"
        """`max` as in the paper's experiments, or `l2` as in its proofs, which is sparser."""

    error_feedback = False

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        values = _flat(arrays)
        sizes = _bucket_sizes([array.size for array in arrays.values()], self.options.bucket)
        starts = sizes.cumsum() - sizes
        if self.options.norm == "max":
            norms = np.maximum.reduceat(np.abs(values), starts)
        else:
            norms = np.sqrt(np.add.reduceat(values * values, starts))
        steps = write_shorts(norms / self.options.levels, up=True)
        levels = _round_at_random(values, read_shorts(steps).repeat(sizes), context)
        bucket = np.array(self.options.bucket, _BUCKET).tobytes()
        return self._as_decoded(bucket + steps + write_run_lengths(levels), arrays, context)

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        bucket, data = int(np.frombuffer(data, _BUCKET, 1)[0]), data[_BUCKET.itemsize :]
        sizes = _bucket_sizes([math.prod(shape) for shape in shapes.values()], bucket)
        steps = read_shorts(data, len(sizes)).repeat(sizes)
        levels = read_run_lengths(data[SHORT_BYTES * len(sizes) :], len(steps))
        return split_values(as_floats(levels * steps), shapes)


class RunLengthGamma(Baseline):
    """Mitchell et al. (2022): random rounding to one step, and run-length Elias gamma codes."""

    class Options(Settings):
        step: Step | None = None
        """In the units of the weights, for all clients and rounds, as in the paper."""
        relative_step: Step | None = None
        """Or else so many times each message's root mean square; 1 if neither is set."""

        @model_validator(mode="after")
        def _one_step(self) -> Self:
            if self.step and self.relative_step:
                raise BadKey("relative_step", "step sets the step too. Set one of them to null.")
            return self

    error_feedback = False

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        values, options = _flat(arrays), self.options
        wanted = options.step or (options.relative_step or 1) * math.sqrt(np.mean(values * values))
        step = write_shorts(np.maximum(wanted, np.abs(values).max() / _LARGEST_LEVEL), up=True)
        levels = _round_at_random(values, read_shorts(step), context)
        return self._as_decoded(step + write_run_lengths(levels), arrays, context)

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        levels = read_run_lengths(data[SHORT_BYTES:], sum(map(math.prod, shapes.values())))
        return split_values(as_floats(levels * read_shorts(data, 1)), shapes)


def _flat(arrays: Mapping[str, Floats]) -> Array:
    return np.concatenate(list(arrays.values()), axis=None, dtype=np.float64)


def _bucket_sizes(sizes: list[int], bucket: int) -> Integers:
    """No bucket spans two arrays."""
    return np.concatenate([np.diff([*range(0, size, bucket), size]) for size in sizes])


def _round_at_random(values: Array, steps: Floats, context: Context) -> Integers:
    scaled = values / np.where(steps > 0, steps, 1)
    return np.floor(scaled + context.generator().random(len(values))).astype(np.int64)
