# Ten of twenty clients send at once through fades. As a sweep, it compares two power schedules.
app: convex
clock: virtual
transport: ideal
clients: 20
rounds: 150
compute: 1s
noise:
  name: awgn
  over_the_air: true
  snr: 0dB
  power: quadratic
  fading: rayleigh
  downlink: none
sweep:
  cases:
    equal: {noise.power: equal}
    quadratic: {}
  repeats: 5
