"""Trains a small classifier on a folder of class folders, or to tell the sample photos apart.

python samples/train_classifier.py [FOLDER]
torchrun --nproc-per-node 2 samples/train_classifier.py [FOLDER]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import torch
from torch import distributed, nn

PHOTOS = Path(__file__).parent / "photos"
EPOCHS = 4


def one_class_per_photo(root: Path) -> Path:
    for name in "chelsea.png", "camera.png", "rocket.jpg":
        (root / name).mkdir()
        for copy in range(7):
            shutil.copy(PHOTOS / name, root / name / f"{copy}-{name}")
    return root


def train(path: Path) -> None:
    folder = dp.Folder(path)
    training = dp.Loader(folder, dp.train(32), batch_size=4)
    validation = dp.Loader(folder, dp.validation(32), batch_size=4, shuffle=False)
    device = "cpu" if training.device == "cpu" else f"cuda:{training.device_id}"

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, len(folder.classes)),
    ).to(device)
    is_distributed = distributed.is_initialized()
    model = nn.parallel.DistributedDataParallel(network) if is_distributed else network
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    for epoch in range(EPOCHS):
        for images, labels in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()  # ignores padding
            optimizer.step()

        counts = torch.zeros(2, dtype=torch.int64)
        with torch.no_grad():
            for batch in validation:
                right = network(batch.images).argmax(1) == batch.labels
                counts += torch.stack([right.sum(), (~batch.padding).sum()]).cpu()
        if is_distributed:
            distributed.all_reduce(counts)
        if not is_distributed or distributed.get_rank() == 0:
            print(f"epoch {epoch}: {counts[0]} of {counts[1]} right")


if "RANK" in os.environ:
    distributed.init_process_group("gloo")  # with a GPU for each rank, "cpu:gloo,cuda:nccl"
with tempfile.TemporaryDirectory() as scratch:
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]))
    else:
        train(one_class_per_photo(Path(scratch)))
if distributed.is_initialized():
    distributed.destroy_process_group()
