import random

import dali_norm.pipelines as dp
import numpy as np
import pytest
import torch
from PIL import Image

from folders import PHOTOS, encoded, write


@pytest.fixture(autouse=True)
def seeded_and_on_one_thread():
    threads = torch.get_num_threads()
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def thumbnails(tmp_path_factory):
    """Photos small enough for a thousand runs of a library's transform."""
    sizes = {"chelsea.png": (60, 41), "coffee.png": (48, 48), "rocket.jpg": (39, 64)}
    files = {
        f"{number}/{number}.png": encoded(Image.open(PHOTOS / name).convert("RGB").resize(size))
        for number, (name, size) in enumerate(sizes.items())
    }
    return dp.Folder(write(tmp_path_factory.mktemp("thumbnails"), files))
