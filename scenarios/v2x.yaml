# Five cells train a tiny language model on the UCC 5G drive tests (a 2 MB download), and send
# compressed updates. Afterwards, `testbed predict` uses the model on a table.
app: v2x
clients: 5
rounds: 20
compute: 12s
link: {rate: 20Mbit, delay: 10ms, loss: 10%}
codec: nnc
