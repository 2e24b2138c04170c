# Hierarchical FL: 50 clients in five cells, each cell with an edge server and a slow backhaul.
# As a sweep, it varies the edge rounds, for edges that see all digits and for edges that see two.
app: convex
clock: virtual
transport: ideal
clients: 50
rounds: 10
config: {partition: sorted, fraction-train: 1.0, contraction: 300, round-offset: 1000}  # a steady learning rate
compute: 20ms
link: {rate: 10Mbit, delay: 5ms}
energy: {profile: wifi, compute: 2W}
target: {metric: server.gap, value: 0.15}  # the training loss above its minimum
groups:
  a:
    clients: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    cell: &cell {rate: 20Mbit}
    edge: &edge {rounds: 1, backhaul: {rate: 1Mbit, delay: 100ms}}
  b: {clients: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19], cell: *cell, edge: *edge}
  c: {clients: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29], cell: *cell, edge: *edge}
  d: {clients: [30, 31, 32, 33, 34, 35, 36, 37, 38, 39], cell: *cell, edge: *edge}
  e: {clients: [40, 41, 42, 43, 44, 45, 46, 47, 48, 49], cell: *cell, edge: *edge}
sweep:
  vary:
    config.partition: [iid, sorted]
  cases:
    1 edge round: {}
    2 edge rounds: {groups.*.edge.rounds: 2, rounds: 6}
    4 edge rounds: {groups.*.edge.rounds: 4, rounds: 4}
    8 edge rounds: {groups.*.edge.rounds: 8, rounds: 4}
  repeats: 3
