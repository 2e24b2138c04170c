# Ten devices share the band of the papers' cell. As a sweep, it compares two ways to divide it.
app: payload
clock: virtual
transport: ideal
clients: 10
rounds: 3
config: {bytes: 500000}
compute: {uniform: [0.5s, 1.5s]}
radio: {model: textbook, bandwidth: 5MHz, radius: 1500m}
allocation: min-time
sweep:
  cases:
    equal: {allocation: equal}
    min-time: {}
  repeats: 5
