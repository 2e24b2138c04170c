# Twenty devices of very different speeds train at a time. As a sweep, FedBuff meets FedAvg.
app: convex
clock: virtual
transport: ideal
clients: 50
rounds: 50
config: {strategy: fedbuff, fraction-train: 0.4, buffer-size: 10}
compute: {lognormal: {median: 2s, sigma: 0.8}}
target: {metric: server.accuracy, value: 75%}
sweep:
  cases:
    fedavg: {config.strategy: fedavg}
    fedbuff: {}
  repeats: 5
