# Four devices at rest, each on an LTE link that loses one packet in a hundred, independently.
app: digits
clients: 4
compute: 2s
link: {profile: lte, loss: 1%}
target: {metric: server.accuracy, value: 0.9}
