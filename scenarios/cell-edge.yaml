# Eight devices share a busy cell. Two of them are at its edge, with slow links and bursty loss.
app: digits
clients: 8
compute: 2s
round_timeout: 30s
link: {profile: lte, loss: 2%, burst: 10ms, jitter: 3ms}
cell: {rate: 50Mbit, background: 30%, uplink: {rate: 20Mbit}}
groups:
  edge:
    share: 25%
    link: {loss: 40%, burst: 80ms, rate: 3Mbit, uplink: {rate: 1Mbit}}
target: {metric: server.accuracy, value: 0.9}
