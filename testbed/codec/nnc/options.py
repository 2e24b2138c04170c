"""The options of `nnc`, and what they mean for one message."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from testbed.core.settings import BadKey, Settings
from testbed.core.units import Fraction

LOWEST_QP = -200
Qp = Annotated[int, Field(ge=LOWEST_QP, le=100)]
Error = Annotated[Fraction, Field(ge=1e-9, lt=1)]


class NncOptions(Settings):
    error: Error | None = None
    """The most squared error, as a share of the update's energy."""
    ratio: Annotated[Fraction, Field(gt=0)] | None = None
    """A byte budget, as a share of the arrays' size, in place of `error`."""
    qp: Qp | None = None
    """A fixed step of (4 + qp mod 4) * 2^(qp // 4 - 2), in place of `error`."""
    default_errors: tuple[Error, Error] = (0.05, 0.5)
    """If no option sets the step: the range of `error` for a difference from a shared base."""
    default_ratio: Annotated[Fraction, Field(gt=0)] = 0.017
    """Within that range, each message gets the error that takes about this share of its bytes."""
    default_one_use_error: Error = 0.01
    """If no option sets the step: `error` for files and activations, which no round corrects."""
    nonweight_qp: Qp | None = None
    """A fixed step for vectors, such as biases; -75 if `qp` is set."""
    opt_qp: bool = False
    """As in NNCodec: scales each layer's QP towards 0, most for large or quiet layers."""
    use_dq: bool = True
    """Trellis-coded quantisation."""
    bitdepth: Annotated[int, Field(ge=1, le=31)] | None = None
    """Rounds each array to signed integers of so many bits, overriding both QPs."""
    bnf: bool = False
    """Folds small changes of BatchNorm's statistics into its scale and shift."""
    sparsity: Annotated[Fraction, Field(lt=1)] = 0.0
    """As in NNCodec: the share of zeros to reach in the whole update, by pruning weights."""
    struct_spars_factor: Annotated[float, Field(ge=0)] = 0.9
    """After `sparsity`, zeroes output channels under this times their layer's mean magnitude."""
    row_skipping: bool = True
    """Spends one flag, and no values, on a row of zeros."""
    tca: bool = True
    """Takes contexts from the previous update."""
    hdsp: bool = False
    """Takes contexts from whether a value has been significant in recent updates."""
    transform: bool | Literal["auto"] = "auto"
    """Codes arrays in a basis that suits them; `auto`: unless `sparsity` or `bitdepth`."""
    subspaces: bool = True
    """With `transform`: also uses the bases of the last two updates, which cost no bytes."""
    sensitivity: bool = True
    """Under `ratio` or the defaults: finer steps for small layers, in updates such as Adam's."""

    @model_validator(mode="after")
    def _one_control(self) -> Self:
        given = [
            name for name in ("error", "ratio", "bitdepth", "qp") if getattr(self, name) is not None
        ]
        if len(given) > 1 and given != ["bitdepth", "qp"]:
            raise BadKey(
                given[1],
                f"{given[0]} and {given[1]} both set the step. Keep one, or set one to null.",
            )
        if self.default_errors[0] > self.default_errors[1]:
            raise BadKey("default_errors", "write the lower error first.")
        if self.bitdepth and self.transform is True:
            raise BadKey("transform", "a transform would undo bitdepth. Keep one of them.")
        return self

    @property
    def fixes_steps(self) -> bool:
        return self.qp is not None or self.bitdepth is not None

    @property
    def transforms(self) -> bool:
        return not (self.sparsity or self.bitdepth) if self.transform == "auto" else self.transform

    @property
    def weighs_arrays(self) -> bool:
        """`error` asks for the fewest bytes for a plain error, which takes one common step."""
        return self.sensitivity and not (self.error or self.fixes_steps or self.opt_qp)

    @property
    def has_subspaces(self) -> bool:
        return self.subspaces and self.transforms
