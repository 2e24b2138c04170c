# Four phones learn to read digits over links that lose three packets in ten, both ways.
app: digits
clients: 4
compute: 2s
link:
  loss: 30%
  delay: 10ms
  rate: 50Mbit
transport: fountain
