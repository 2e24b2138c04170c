import torch

ToTensor = torch.nn.Identity


def Compose(steps):
    return torch.nn.Sequential(*steps)


class Normalize(torch.nn.Module):
    def __init__(self, mean, deviation):
        super().__init__()
        self.mean, self.deviation = (torch.tensor(each).view(3, 1, 1) for each in (mean, deviation))

    def forward(self, image):
        return (image - self.mean) / self.deviation
