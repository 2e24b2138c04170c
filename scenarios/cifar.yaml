# ResNet-20 on CIFAR-10 (a 170 MB download), with compressed updates. Images are halved and few,
# so that a CPU gets through it in minutes.
app: cifar
config: {image-size: 16, train-images: 10000}
clients: 4
rounds: 10
compute: 16s
link: {rate: 20Mbit, delay: 10ms, loss: 10%}
codec: nnc
