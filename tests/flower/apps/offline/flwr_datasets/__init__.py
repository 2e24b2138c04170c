"""Stands in for the data set hub: ten classes of noisy colour patches, with CIFAR-10's shape."""

import torch

PATCHES = torch.rand(10, 3, 2, 2, generator=torch.Generator().manual_seed(0))


class Images:
    def __init__(self, images, labels, transform=None):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        (image,) = self.transform({"img": [self.images[index]]})["img"]
        return {"img": image, "label": self.labels[index]}

    def train_test_split(self, test_size, seed):
        cut = round(len(self) * test_size)
        parts = {"test": slice(cut), "train": slice(cut, None)}
        return Splits(
            {name: Images(self.images[at], self.labels[at]) for name, at in parts.items()}
        )


class Splits(dict):
    def with_transform(self, transform):
        return {name: Images(part.images, part.labels, transform) for name, part in self.items()}


class FederatedDataset:
    def __init__(self, dataset, partitioners):
        pass

    def load_partition(self, number):
        generator = torch.Generator().manual_seed(number)
        labels = torch.randint(10, (600,), generator=generator)
        images = torch.nn.functional.interpolate(PATCHES[labels], size=32)
        return Images(images + 0.1 * torch.randn(images.shape, generator=generator), labels)
