"""The codecs that a scenario can name."""

from testbed.codec.base import Codec
from testbed.core.plugins import Choice, Registry

CODECS: Registry[Codec] = Registry(
    "codec",
    Codec,  # type: ignore[type-abstract]
    {
        "none": "testbed.codec.plain:NoCodec",
        "fp16": "testbed.codec.plain:HalfPrecision",
        "nnc": "testbed.codec.nnc:Nnc",
        "stc": "testbed.codec.sparse:SparseTernary",
        "topk": "testbed.codec.sparse:TopK",
        "fedzip": "testbed.codec.sparse:FedZip",
        "qsgd": "testbed.codec.stochastic:Qsgd",
        "rlgamma": "testbed.codec.stochastic:RunLengthGamma",
        "sign": "testbed.codec.sign:ScaledSign",
        "eden": "testbed.codec.eden:Eden",
        "powersgd": "testbed.codec.powersgd:PowerSgd",
    },
)


def build(choice: Choice[Codec]) -> Codec:
    return choice.plugin(choice.options)
