# A CNN over a noisy channel. As a sweep, it crosses power schedules with data and participation.
app: digits
clock: virtual
transport: ideal
clients: 5
rounds: 60
compute: 1s
config: {local-epochs: 0.3, weight-decay: 0.03, final-learning-rate-share: 0.2}
noise: {name: awgn, snr: 10dB, power: quadratic}
sweep:
  vary:
    config.partition: [iid, dirichlet]
    config.fraction-train: [1.0, 0.4]
  cases:
    noise-free: {noise: none}
    equal: {noise.power: equal}
    quadratic: {}
  repeats: 5
