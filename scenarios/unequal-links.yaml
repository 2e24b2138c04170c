# Half of the clients lose four updates in five. Weighting keeps their digits in the model.
app: convex
clients: 6
rounds: 150
compute: 100ms
config: {fraction-train: 1.0, contraction: 4.0, batch-size: 16}
groups:
  edge: {clients: [0, 1, 2], link: {uplink: {loss: 24%}}}
transport: {name: udp, missing: drop}
weighting: arrival
sweep:
  cases:
    lossless: {groups.edge.link.uplink.loss: 0%, weighting: none}
    unweighted: {weighting: none}
    weighted: {}
  repeats: 5
