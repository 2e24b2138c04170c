# Unequal devices under a round deadline. As a sweep, it compares three ways to choose them.
app: convex
clock: virtual
transport: ideal
clients: 50
rounds: 60
config: {fraction-train: 0.2}
compute: {lognormal: {median: 2s, sigma: 0.8}}
link: {rate: {lognormal: {median: 500kbit, sigma: 0.5}}}
round_timeout: 6s
selection: fedcs
target: {metric: server.accuracy, value: 75%}
sweep:
  cases:
    random: {selection: random}
    fedcs: {}
    oort: {selection: oort}
  repeats: 5
