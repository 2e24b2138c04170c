from testbed.apps.cifar import data
from testbed.apps.cifar.resnet import resnet20
from testbed.apps.cifar.settings import RunConfig
from testbed.apps.common.classifier import Classifier

classifier = Classifier(RunConfig, resnet20, data.load, data.augment)
server = classifier.server_app()
client = classifier.client_app()
