from torch import nn


class Gated(nn.Module):
    def __init__(self, features, classes, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(features, 8), nn.GLU(), nn.Linear(4, classes))

    def forward(self, vectors):
        return self.layers(vectors)
