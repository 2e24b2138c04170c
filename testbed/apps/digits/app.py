"""The CNN of Paolini et al.'s fountain-code testbed, on MNIST."""

from itertools import pairwise

from torch import nn

from testbed.apps.common.classifier import Classifier
from testbed.apps.digits import mnist
from testbed.apps.digits.settings import RunConfig


def cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for narrow, wide in pairwise((1, 10, 20, 40)):
        layers += [nn.Conv2d(narrow, wide, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(40 * 3 * 3, 50), nn.ReLU(), nn.Linear(50, 10)]
    # With torch's default, the signal fades over five layers and the first rounds learn nothing.
    for layer in layers[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(*layers)


classifier = Classifier(RunConfig, cnn, mnist.load)
server = classifier.server_app()
client = classifier.client_app()
