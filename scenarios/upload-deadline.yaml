# Sensors on a narrow, fading band, whose uplinks carry from 1 to 30 kbit/s.
# As a sweep, it compares a deadline for each upload with fixed byte budgets.
app: convex
clock: virtual
transport: ideal
clients: 10
rounds: 30
config: {fraction-train: 1.0}
compute: 2s
radio: {model: textbook, bandwidth: 30kHz, power: -10dBm, fading: rayleigh, distance: 600m}
groups:
  near: {share: 30%, radio: {distance: 140m}}
  far: {share: 30%, radio: {distance: 1430m}}
codec: {name: nnc, uplink: {deadline: 2s}}
target: {metric: server.accuracy, value: 75%}
sweep:
  cases:
    deadline: {}
    ratio 1%: {codec.uplink: {deadline: null, ratio: 1%}}
    ratio 3%: {codec.uplink: {deadline: null, ratio: 3%}}
    ratio 10%: {codec.uplink: {deadline: null, ratio: 10%}}
  repeats: 5
