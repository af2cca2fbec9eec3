"""Trains a new head from a table of files and labels, with a split and balanced classes.

python samples/fine_tune_from_table.py [TABLE.csv FOLDER]   # with the columns image and label
"""

import sys
from pathlib import Path

import dali_norm.pipelines as dp
import pandas
import torch
from torch import nn

if len(sys.argv) > 2:
    table, root = pandas.read_csv(sys.argv[1], dtype=str), Path(sys.argv[2])
else:
    rows = [("chelsea.png", "cat")] * 45 + [("rocket.jpg", "rocket")] * 10
    table = pandas.DataFrame(rows + [("coffee.png", "cup")] * 5, columns=["image", "label"])
    root = Path(__file__).parent / "photos"

data = dp.Files(table.image, table.label, root=root)
train, held_out = data.split(0.2)
training = dp.Loader(train, dp.train(32), batch_size=8, weights="balanced")
validation = dp.Loader(held_out, dp.validation(32), shuffle=False)
device = "cpu" if training.device == "cpu" else "cuda"

torch.manual_seed(0)
# Put a pretrained network without its last layer here.
backbone = nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
model = nn.Sequential(backbone.requires_grad_(False), nn.Linear(64, len(data.classes))).to(device)
optimizer = torch.optim.Adam(model[1].parameters(), lr=0.05)
for _ in range(8):
    for images, labels in training:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in validation)
print(f"held out: {right} of {len(held_out)} right")
