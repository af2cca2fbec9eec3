"""How far the validation pipeline is from torchvision's, stage by stage, in levels of 255.

python benchmarks/torchvision_difference.py [PATH] [--device cpu|gpu]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
from PIL import Image
from torchvision import transforms

PHOTOS = Path(__file__).parents[1] / "samples" / "photos"
IMAGENET = dp.PRESETS["imagenet"]
THEIRS = {
    "decode": lambda file: Image.open(file).convert("RGB"),
    "resize": transforms.Resize(256),
    "center_crop": transforms.CenterCrop(224),
    "normalize": transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize(IMAGENET.mean, IMAGENET.stddev)]
    ),
}


def levels_apart(stage: str, ours: np.ndarray, theirs: Any) -> np.ndarray:
    theirs = theirs.numpy() if stage == "normalize" else np.asarray(theirs)
    level = 255 * np.reshape(IMAGENET.stddev, (3, 1, 1)) if stage == "normalize" else 1
    return np.abs(ours.astype(np.float64) - theirs) * level


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default=PHOTOS)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    options = parser.parse_args()
    folder, stages = dp.Folder(options.path), dp.validation().stages
    runs = [dp.Recipe(*stages[: n + 2]).run(folder, device=options.device) for n in range(4)]
    alone: dict[str, list] = defaultdict(list)
    so_far: dict[str, list] = defaultdict(list)
    for outputs in zip(*runs, strict=True):
        our_input = theirs = outputs[0][0]
        for (stage, transform), (_, ours) in zip(THEIRS.items(), outputs, strict=True):
            theirs = transform(theirs)
            for table, other in (alone, transform(our_input)), (so_far, theirs):
                levels = levels_apart(stage, ours, other)
                table[stage].append((levels.max(), levels.mean()))
            our_input = ours if stage == "normalize" else Image.fromarray(ours)
    print("| Stage | Alone: max | Alone: mean | So far: max | So far: mean |\n" + "|---" * 5 + "|")
    for stage in THEIRS:
        pairs = np.transpose(alone[stage]), np.transpose(so_far[stage])
        cells = (f"{most.max():.2g} | {means.mean():.2g}" for most, means in pairs)
        print(f"| {stage} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
