# A thousand clients of unequal speed, ten a round, on the virtual clock.
app: convex
clock: virtual
clients: 1000
rounds: 20
config: {fraction-train: 0.01, partition: iid}
compute: {lognormal: {median: 30s, sigma: 0.5}}
link: {profile: lte, loss: 10%}
