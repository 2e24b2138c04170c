# Four clients exchange 100 kB with the server and train nothing.
# As a sweep, it compares three transports as the packet loss grows.
app: payload
clock: virtual
clients: 4
rounds: 5
config: {bytes: 100000}
compute: 0s
round_timeout: 10s
link: {loss: 30%, delay: 10ms, rate: 20Mbit}
sweep:
  vary:
    link.loss: [0%, 20%, 40%, 60%]
    transport: [fountain, arq, quic]
  repeats: 3
