# Twelve phones walk through an urban cell. Three ride in cars, and one sits indoors at the edge.
app: convex
clients: 12
rounds: 20
clock: virtual
compute: 500ms
round_timeout: 10s
radio: {model: uma, bandwidth: 20MHz, radius: 400m, speed: 3km/h}
link: {delay: 10ms}
groups:
  cars: {share: 25%, radio: {speed: 50km/h, penetration_loss: 9dB}}
  indoors: {clients: [0], radio: {distance: 380m, los: false, penetration_loss: 15dB}}
energy: {compute: 2W}
target: {metric: server.accuracy, value: 70%}
sweep:
  vary:
    radio.power: [3dBm, 13dBm, 23dBm]
  repeats: 3
