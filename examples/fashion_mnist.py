"""Pretrain in PyTorch, then adapt to shifted images in 64 KiB of RAM.

    python examples/fashion_mnist.py [--data FOLDER]

The data is Fashion-MNIST (Zalando SE, 2017, MIT licence,
https://github.com/zalandoresearch/fashion-mnist), from Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import packgrad as pg

DATA = Path("/usr/share/datasets/fashion-mnist")
BUDGET = "64KiB"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 8, 3, stride=2, padding=1)
        self.second = nn.Conv2d(8, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.head = nn.Linear(16 * 7 * 7, 10)

    def forward(self, x):
        x = F.relu(self.norm(self.second(F.relu(self.first(x)))))
        return self.head(F.max_pool2d(x, 2).flatten(1))


def read(folder, part, count):
    """The first `count` images of "train" or "t10k", from 0 to 1, and their labels."""
    with gzip.open(folder / f"{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(16 + 28 * 28 * count), np.uint8, offset=16)
    with gzip.open(folder / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + count), np.uint8, offset=8)
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels.astype(np.int64)


def shifted(images):
    """As a camera would see them that is mounted four pixels off in both directions."""
    return np.pad(images, ((0, 0), (0, 0), (4, 0), (4, 0)))[..., :28, :28]


def pretrain(images, labels, epochs):
    torch.manual_seed(0)
    module, x, y = Net(), torch.from_numpy(images), torch.from_numpy(labels)
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            F.cross_entropy(module(x[batch]), y[batch]).backward()
            optimizer.step()
    return module.eval()


def run(folder=DATA, pretraining=20_000, adaptation=1_000, test=10_000, epochs=3):
    """Accuracies on the test images, and the bytes of RAM that adapting takes."""
    x, y = read(folder, "train", adaptation + pretraining)
    x_test, y_test = read(folder, "t10k", test)
    model = pg.from_torch(pretrain(x[adaptation:], y[adaptation:], epochs), (1, 28, 28))

    model[:-1].freeze()
    model.set_precision(weights="sym:8/64", grads="sym:8/64")
    trainer = pg.Trainer(model, pg.SGD(0.005, momentum=0.9, state="sym:8/64"), budget=BUDGET)
    original = trainer.evaluate(x_test, y_test).accuracy
    before = trainer.evaluate(shifted(x_test), y_test).accuracy
    trainer.fit(shifted(x[:adaptation]), y[:adaptation], epochs=epochs, batch_size=16)
    after = trainer.evaluate(shifted(x_test), y_test).accuracy
    return {"original": original, "before": before, "after": after, "ram": trainer.memory.ram}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the four .gz files")
    folder = parser.parse_args().data
    if not (folder / "train-images-idx3-ubyte.gz").exists():
        parser.error(f"no Fashion-MNIST in {folder}; install dataset-fashion-mnist, or give --data")
    print(
        "original images:          {original:.1%}\n"
        "shifted, before adapting: {before:.1%}\n"
        "shifted, after adapting:  {after:.1%}, in {ram:,} bytes of RAM".format(**run(folder))
    )
