import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.core import units


@pytest.mark.parametrize("text", ["8Mbps", "8mbit", "1MB/s", "8 Mbit/s", "8000 kbps", "8e6bit"])
def test_spellings_of_one_rate(text):
    assert units.parse_rate(text) == 8e6


@pytest.mark.parametrize(
    ("parse", "value", "expected"),
    [
        (units.parse_fraction, 0.1, 0.1),
        (units.parse_fraction, "0.1%", 0.001),
        (units.parse_fraction, "30 %", 0.3),
        (units.parse_fraction, "100%", 1.0),
        (units.parse_fraction, "1e-3", 0.001),
        (units.parse_seconds, "10 ms", 0.01),
        (units.parse_seconds, "2min", 120),
        (units.parse_seconds, 0, 0),
        (units.parse_size, "512MB", 512_000_000),
        (units.parse_size, "1 KiB", 1024),
    ],
)
def test_values(parse, value, expected):
    assert parse(value) == expected


@pytest.mark.parametrize(
    ("parse", "value", "cause"),
    [
        (units.parse_fraction, 30, "Write 30% or 0.3"),
        (units.parse_fraction, "150%", "more than 100%"),
        (units.parse_fraction, "0,3", "no comma"),
        (units.parse_fraction, -0.1, "negative"),
        (units.parse_fraction, True, "not understood"),
        (units.parse_fraction, float("nan"), "not understood"),
        (units.parse_rate, 8, "no unit"),
        (units.parse_rate, 5e7, "like 50Mbit"),
        (units.parse_rate, "50ms", "not a unit of rate"),
        pytest.param(units.parse_rate, "1" * 200_000 + "x1", "not understood", id="long"),
        (units.parse_rate, "50MB", "ambiguous"),
        (units.parse_rate, "50MBPS", "ambiguous"),
        (units.parse_seconds, 10, "no unit"),
        (units.parse_seconds, "10m", "not a unit of time"),
    ],
)
def test_refusals_name_the_cause(parse, value, cause):
    with pytest.raises(ValueError, match=cause):
        parse(value)


@given(st.floats(1e-9, 1e12))
def test_printed_quantities_read_back_exactly(value):
    assert units.parse_seconds(units.format_seconds(value)) == value
    assert units.parse_rate(units.format_rate(value)) == value
