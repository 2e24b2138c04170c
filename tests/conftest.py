import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0"
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

_USE_THE_DOCKER_ENGINE = (
    "tests/docker/",
    "tests/dashboards/",
    "tests/experiment/test_combinations",
)
# Whole studies, clusters and virtual machines, which `make test-long` runs.
_LONG = (
    *_USE_THE_DOCKER_ENGINE,
    "tests/docs/test_examples",
    "tests/docs/test_reproductions",
    "tests/netem/",
    "tests/sweep/test_ray",
    "tests/virtual/test_combinations",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes a whole file, whose tests share runs, and one all that use the engine."""
    for item in items:
        file = item.nodeid.partition("::")[0]
        group = "engine" if file.startswith(_USE_THE_DOCKER_ENGINE) else file
        item.add_marker(pytest.mark.xdist_group(group))
        if file.startswith(_LONG):
            item.add_marker(pytest.mark.long)
