"""The runs of this reproduction. Each case is a sweep over seeds, in a folder of its name."""

from typing import Any, NamedTuple

from benchmarks.codec.scheduled import scheduled_peers

PEER = "benchmarks.codec.peer:NNCodec"
# A reliable transport never changes what is learned, so these take the cheapest.
TWENTY_ROUNDS = {"rounds": 20, "transport": "tcp", "round_timeout": "1h"}


class Case(NamedTuple):
    scenario: dict[str, Any]
    seeds: int = 1


def language_model(codec: Any = "none", **config: Any) -> dict[str, Any]:
    usual = {"evaluate-every": 20, "evaluate-rows": 4000, "score-features": codec == "none"}
    return {"app": "v2x", "clients": 5, "codec": codec, "config": usual | config} | TWENTY_ROUNDS


def split(codec: Any) -> dict[str, Any]:
    config = {"image-size": 16, "local-steps": 20}
    return {"app": "split", "clients": 2, "codec": codec, "config": config} | TWENTY_ROUNDS


def large_model(size: int) -> dict[str, Any]:
    config = {"size": size, "local-steps": 2, "evaluate-rows": 16, "score-features": False}
    return {
        "app": "v2x",
        "clients": 2,
        "rounds": 1,
        "round_timeout": "1h",
        "transport": "fountain",
        "link": {"loss": "30%", "rate": "200Mbit"},
        "config": config | {"learning-rate": 3e-4},
    }


# The settings on either side of the allowed loss have the most seeds.
CASES = {
    "none": Case(language_model(), seeds=3),
    "mixed": Case(language_model(kind="mixed"), seeds=3),
    **{
        f"nnc_{percent}": Case(language_model({"name": "nnc", "ratio": f"{percent}%"}), seeds)
        for percent, seeds in {0.25: 1, 0.5: 1, 0.7: 2, 0.99: 3, 2: 1}.items()
    },
    **{f"nncodec_qp{-qp}": Case(language_model({"name": PEER, "qp": qp})) for qp in (-28, -30)},
    **{
        f"scheduled_qp{-qp}": Case(language_model(codec), seeds=2)
        for qp, codec in scheduled_peers(language_model(), (-22, -24)).items()
    },
    "split_none": Case(split("none")),
    "split_nnc": Case(split({"name": "nnc", "ratio": "4.8%"})),
    "size_1": Case(large_model(1)),
    "size_2": Case(large_model(2)),
}
