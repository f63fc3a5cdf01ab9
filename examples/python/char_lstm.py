"""An LSTM that predicts the character after a line of text. The default sizes are LEAF's for Shakespeare."""

from torch import Tensor, nn


class CharLstm(nn.Module):
    def __init__(self, classes: int, hidden: int = 256, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, 8)
        self.lstm = nn.LSTM(8, hidden, layers, batch_first=True)
        self.head = nn.Linear(hidden, classes)

    def forward(self, characters: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(characters))
        return self.head(states[:, -1])
