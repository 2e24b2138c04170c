# Logistic regression over a noisy channel. As a sweep, it compares four ways to spend one budget.
app: convex
clients: 10
compute: 100ms
noise: {name: awgn, snr: 20dB, power: quadratic}
sweep:
  cases:
    noise-free: {noise: none}
    equal: {noise.power: equal}
    quadratic: {}
    differential: {noise.differential: true}
  repeats: 5
