"""How far two pretrained models' logits move when `dp.pretrained` prepares their images."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import numpy as np
import timm
import torch
import transformers
from PIL import Image

from data_sets import jpegs

RESNET, VIT, IMAGES = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224", 60


def own_model_and_transform(name: str) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    if name == RESNET:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    vit = transformers.ViTForImageClassification.from_pretrained(name).eval()
    processor = transformers.ViTImageProcessorPil.from_pretrained(name)
    return lambda x: vit(x).logits, lambda image: processor(image)["pixel_values"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--jpegs", type=Path, help="a folder of files to use")
    parser.add_argument("--save", type=Path, help="only write our tensors to this folder")
    parser.add_argument("--load", type=Path, help="judge the tensors that --save wrote")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.jpegs is None:
            jpegs(Path(scratch), IMAGES)
        folder = dp.Folder(options.jpegs or Path(scratch, "images"))
        print("| Model | Tensors | Logits | Changed answers |\n|---|--:|--:|--:|")
        for name in RESNET, VIT:
            file = f"{Path(name).name}.npz"
            if options.load:
                ours = np.load(options.load / file)["tensors"]
            else:
                outputs = dp.pretrained(name).run(folder, device=options.device)
                ours = np.stack([tensor for _, tensor in outputs])
            if options.save:
                np.savez_compressed(options.save / file, tensors=ours)
                continue
            model, transform = own_model_and_transform(name)
            theirs = np.stack([transform(Image.open(path)) for path in folder.files])
            with torch.inference_mode():
                a, b = (model(torch.from_numpy(x)) for x in (ours, theirs))
            changed = (a.argmax(1) != b.argmax(1)).sum()
            print(
                f"| {name} | {np.abs(ours - theirs).max():.1e} | {(a - b).abs().max():.1e} | "
                f"{changed} of {len(ours)} |"
            )


if __name__ == "__main__":
    main()
