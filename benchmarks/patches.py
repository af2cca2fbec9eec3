"""`patches` on brain scans of 4x155x240x240, in patches a second, beside MONAI's transforms."""

import argparse
import tempfile
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import torch
from dali_norm.pipelines.devices import choose_device
from monai import data as monai_data
from monai import transforms as t

import data_sets
from rates import Batches, endless, in_turns, print_table, rate

CASES, BATCH, SIDES = 24, 2, (128, 128, 128)


def monai_recipe() -> t.Compose:
    """It crops first, so that it warps only a patch, and its cache has the foreground's voxels."""
    both = ["image", "label"]
    return t.Compose(
        [
            t.LoadImaged(both, ensure_channel_first=True),
            t.CropForegroundd(both, "image", start_coord_key=None, end_coord_key=None),
            t.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
            t.SpatialPadd(both, SIDES),
            t.FgBgToIndicesd("label"),
            t.EnsureTyped(both, dtype=[torch.float32, torch.uint8], track_meta=False),
            t.RandCropByPosNegLabeld(
                both, "label", SIDES, pos=1, neg=2, fg_indices_key="label_fg_indices",
                bg_indices_key="label_bg_indices",
            ),
            t.RandAffined(
                both, SIDES, 0.2, [np.pi / 6] * 3, scale_range=[(-0.3, 0.4)] * 3,
                mode=["bilinear", "nearest"], padding_mode="zeros", cache_grid=True,
            ),
            t.RandGaussianNoised("image", 0.1, std=0.1),
            t.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.2),
            t.RandAdjustContrastd("image", 0.3, (0.7, 1.5)),
            *(t.RandFlipd(both, 0.5, axis) for axis in range(3)),
            t.EnsureTyped(both, dtype=[torch.float32, torch.uint8], track_meta=False),
            t.SelectItemsd(both),
        ]
    )  # fmt: skip


def monai_batches(rows: list[list[Path]], is_cached: bool, workers: int, device: str) -> Batches:
    cases = [{"image": row[:4], "label": row[4]} for row in rows]
    if is_cached:
        data = monai_data.CacheDataset(
            cases, monai_recipe(), num_workers=workers, copy_cache=False, progress=False
        )
    else:
        data = monai_data.Dataset(cases, monai_recipe())
    # One long epoch, so that the workers never wait for the next.
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**6)
    for batch in monai_data.DataLoader(
        data, workers, batch_size=BATCH, sampler=sampler, pin_memory=device == "gpu"
    ):
        x, y = (
            batch[key].cuda(non_blocking=True) if device == "gpu" else batch[key]
            for key in ("image", "label")
        )
        yield x, y.long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, default=12, help="and MONAI's workers")
    parser.add_argument("--seconds", type=float, default=6, help="for each figure")
    parser.add_argument("--peers", nargs="*", choices=["monai"], default=["monai"])
    options = parser.parse_args()
    device, threads = choose_device(options.device, "plugin"), options.threads
    with tempfile.TemporaryDirectory() as scratch:
        data_sets.brain_scans(Path(scratch), CASES)
        files = sorted(Path(scratch).glob("*/*"), key=lambda path: path.name)
        rows = [files[first : first + 5] for first in range(0, len(files), 5)]
        table: dict[str, dict[str, float]] = {"Cached": {}, "From .nii.gz files": {}}
        # First, so that its workers are forked before DALI starts threads.
        for title in table if options.peers else ():
            batches = monai_batches(rows, title == "Cached", threads, device)
            table[title]["MONAI"] = rate(batches, options.seconds, threads, threads)
            del batches
        data = dp.Files([row[:4] for row in rows], masks=[row[4] for row in rows], kind="arrays")
        loaders = {
            title: endless(
                dp.Loader(
                    data,
                    "patches",
                    batch_size=BATCH,
                    cache=cache,
                    num_threads=threads,
                    device=device,
                )
            )
            for title, cache in zip(table, ("4GB", None), strict=True)
        }
        for title, own in in_turns(loaders, options.seconds).items():
            table[title] = {"dali-norm": own} | table[title]
    name = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    print_table(f"Patches a second; {name}, {threads} threads", table)


if __name__ == "__main__":
    main()
