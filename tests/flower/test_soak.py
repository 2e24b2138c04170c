"""The short form of `python -m benchmarks.deployment soak`."""

from benchmarks.deployment.soak import MOST_ERROR, soak


def test_sixty_rounds_of_bursts_sampling_compression_and_restarts(tmp_path):
    result = soak(60, tmp_path / "soak")
    assert (result.status, result.rounds, result.restarts) == ("completed", 60, 3)
    assert result.missed == []
    early, late = result.errors[:30], result.errors[30:]
    assert len(late) == 30 and max(late) < MOST_ERROR and sum(late) <= sum(early)
    growth = result.growth()
    assert {"command", "server", "server-modem", "client-0", "client-1-modem"} <= growth.keys()
    for name, gained in growth.items():
        assert gained.megabytes < 5, name
        assert gained.descriptors < 10, name  # A transfer that is still open holds one or two.
