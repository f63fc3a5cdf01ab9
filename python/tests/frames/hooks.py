"""The user's side of the recorded conversations. Every number in them is exact in float32."""

import numpy as np


def load():
    def samples(inputs, labels):
        return np.array(inputs, np.float32), np.array(labels)

    return {"b": samples([[1, 2], [3, 4]], [0, 1]), "a": samples([[2, 0]], [0])}, {"a": samples([[1, 1]], [1])}


def build(shape, classes, scale):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = self.twin = torch.nn.Parameter(torch.zeros(shape))
            self.scale = torch.nn.Parameter(torch.tensor(float(scale)), requires_grad=False)
            self.register_buffer("last", torch.zeros(()))

        def forward(self, x):
            if self.training:
                self.last = x.mean()
            return x * self.weight * self.scale

        def loss(self, output, target):
            return output.gather(1, target[:, None])

        def metrics(self, output, target):
            return {"largest": output.amax(1), "classes": torch.full_like(target, classes)}

    return Net()


class Policy:
    """Takes the fastest clients, but first those with a utility."""

    def __init__(self, durations, utilities):
        self.durations, self.utilities = durations, utilities

    def select(self, round, count, available):
        return sorted(available, key=lambda client: (np.isnan(self.utilities[client]), self.durations[client]))[:count]
