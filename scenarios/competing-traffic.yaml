# Four clients share a cell with other users. As a sweep, it compares three loads.
app: payload
clock: virtual
clients: 4
rounds: 3
config: {bytes: 500000}
compute: 200ms
link: {delay: 20ms}
cell:
  rate: 20Mbit
  traffic: {rate: 16Mbit, mean_on: 500ms, mean_off: 500ms}
sweep:
  cases:
    alone: {cell.traffic: []}
    constant: {cell.traffic: [8Mbit]}
    on-off: {}
  repeats: 5
