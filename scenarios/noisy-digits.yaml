# A CNN over a noisy channel. As a sweep, it crosses power schedules with data and participation.
app: digits
clients: 5
rounds: 12
compute: 1s
config: {local-epochs: 0.3, weight-decay: 0.03, final-learning-rate-share: 0.2}
link: {rate: 500Mbit}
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
