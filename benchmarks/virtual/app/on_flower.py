"""The job on Flower's simulation engine: `on_flower.py CLIENTS ROUNDS SAMPLED HIDDEN`."""

import sys

import perceptron
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation

if __name__ == "__main__":
    clients, *job = map(int, sys.argv[1:])
    server = ServerApp()
    server.main()(lambda grid, _: perceptron.federate(grid, *job))
    # By default a ClientApp holds two cores, which would leave half of them idle.
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, perceptron.client, clients, backend_config=backend)
