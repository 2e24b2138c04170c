# Ten sensors on narrowband links. As a sweep, it compares four codecs with no compression.
app: convex
clock: virtual
transport: ideal
clients: 10
rounds: 40
config: {fraction-train: 1.0}
compute: 500ms
link: {rate: 30kbit, delay: 50ms}
codec: nnc
target: {metric: server.accuracy, value: 75%}
sweep:
  cases:
    uncompressed: {codec: none}
    nnc: {}
    float16: {codec: fp16}
    top 10%: {codec: {name: topk, keep: 10%}}
    QSGD: {codec: qsgd}
  repeats: 3
