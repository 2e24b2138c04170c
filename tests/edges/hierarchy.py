"""The test app's scenarios, and the same learning in plain NumPy."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tests.edges.app.hier import problem
from tests.support import run_testbed

APP = Path(__file__).with_name("app")
MEMBERS = {"north": [0, 2, 3, 5], "south": [1, 4]}
CLIENTS = 7  # Client 6 has no edge.
EVERYONE = [*MEMBERS.values(), [6]]


def groups(north=None, south=None):
    edges = {"north": north or {}, "south": south or north or {}}
    return {name: {"clients": MEMBERS[name], "edge": edges[name]} for name in MEMBERS}


def run_edges(folder, north=None, south=None, status=0, **keys):
    scenario = {"app": APP, "clients": CLIENTS, "groups": groups(north, south)}
    if keys.get("clock") != "real":
        scenario |= {"clock": "virtual", "compute": "1s", "transport": "ideal"}
    flags = ["--workers=1"] if keys.get("clock") != "real" else []
    return run_testbed(folder, *flags, status=status, **scenario | keys)


def model_of(run):
    (weights,) = load_file(run.folder / "model.safetensors").values()
    return weights


def mean(models, parts):
    weights = [sum(map(problem.examples_of, clients)) for clients in parts]
    return np.average(models, axis=0, weights=weights)


def hier_favg(rounds, size=8):
    """Each round is a list of edges, each as its clients and its number of edge rounds."""
    model = problem.first_model(size)
    for edges in rounds:
        results = []
        for clients, edge_rounds in edges:
            own = model
            for _ in range(edge_rounds):
                own = mean([problem.train(own, c) for c in clients], [[c] for c in clients])
            results.append(own)
        model = mean(results, [clients for clients, _ in edges])
    return model


def fed_avg(rounds, size=8):
    """Each round is a list of clients."""
    return hier_favg([[([client], 1) for client in clients] for clients in rounds], size)


def assert_close(model, expected):
    np.testing.assert_allclose(model, expected, rtol=0, atol=2e-6)
