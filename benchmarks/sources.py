"""JPEGs from tar shards and from a Hugging Face set, beside their own folder and their peers."""

import contextlib
import importlib.util
import io
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import torch
from dali_norm.pipelines.devices import choose_device
from nvidia.dali import types
from nvidia.dali.data_node import DataNode
from torchvision.transforms import v2

import stock_loaders
from jobs import JOBS
from rates import Batches, endless, in_short_turns, in_turns, parser_for, print_table, rate

BATCH_SIZE = 256


class Head(dp.Stage):
    """So that files are read, and not decoded."""

    def apply(self, x: DataNode, spec: dp.DataSpec, **drawn: DataNode) -> DataNode:
        return x[:16]


def reading_rates(sources: dict[str, Any], settings: Any, seconds: float) -> dict[str, float]:
    """After this step, all sources have one graph."""
    with contextlib.ExitStack() as stack:
        loaders = {
            title: endless(stack.enter_context(dp.Loader(data, dp.Recipe(Head()), **settings)))
            for title, data in sources.items()
        }
        return in_turns(loaders, seconds)


def write_shards(folder: dp.Folder, root: Path, count: int) -> None:
    """With the index files that DALI's reader needs."""
    root.mkdir()
    for number in range(count):
        lines = []
        with tarfile.open(root / f"{number}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for n in range(number, len(folder), count):
                parts = {"jpg": Path(folder.files[n]).read_bytes(), "cls": b"%d" % folder.labels[n]}
                lines.append("")
                for extension, content in parts.items():
                    header = tarfile.TarInfo(f"{n}.{extension}")
                    header.size, start = len(content), archive.offset + tarfile.BLOCKSIZE
                    archive.addfile(header, io.BytesIO(content))
                    lines[-1] += f"{extension} {start} {len(content)} {header.name} "
        (root / f"{number}.idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]))


def hugging_face_set(folder: dp.Folder, root: Path) -> Any:
    import datasets

    images = [{"bytes": Path(file).read_bytes(), "path": None} for file in folder.files]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=folder.classes)}
    columns = {"image": images, "label": folder.labels}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(root / "a.parquet")
    return datasets.Dataset.from_parquet(str(root / "a.parquet"), cache_dir=str(root))


def by_data_loader(dataset: Any, workers: int, device: str) -> Batches:
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    normalize = v2.Normalize(stock_loaders.MEAN, stock_loaders.STDDEV)

    def transform(rows: dict[str, Sequence[Any]]) -> dict[str, Any]:
        return {"image": list(map(crop, rows["image"])), "label": rows["label"]}

    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**8)
    for batch in torch.utils.data.DataLoader(
        dataset.with_transform(transform), 64, sampler=sampler, num_workers=workers,
        pin_memory=device == "gpu",
    ):  # fmt: skip
        x = batch["image"].cuda(non_blocking=True) if device == "gpu" else batch["image"]
        yield normalize(x / 255), batch["label"]


def main() -> None:
    parser = parser_for(__doc__, seconds=3)
    parser.add_argument("--shards", type=int, default=64)
    options = parser.parse_args()
    device, threads = choose_device(options.device, "plugin"), options.threads
    recipe, rates = dp.train(dtype=types.FLOAT16 if device == "gpu" else types.FLOAT), {}
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        scratch = Path(name)
        # Copies, since links would make a tenth as many bytes as the shards have.
        linked = JOBS["jpeg"].root_in(options.data or scratch) / "images"
        folder = dp.Folder(shutil.copytree(linked, scratch / "folder"))
        write_shards(folder, scratch / "shards", options.shards)
        sources: dict[str, Any] = {"The folder": folder, "`Shards`": dp.Shards(scratch / "shards")}
        if importlib.util.find_spec("datasets"):
            dataset = hugging_face_set(folder, scratch)
            sources["`Samples` of a Hugging Face set"] = dp.Samples(dataset)
            # First, so that its workers are forked before DALI starts threads.
            batches = by_data_loader(dataset, threads, device)
            rates["`datasets` with a `DataLoader`"] = rate(
                batches, options.seconds, threads, threads
            )
            del batches
        else:
            print("`datasets` is not installed, so its rows are missing.")
        settings = {"batch_size": BATCH_SIZE, "num_threads": threads, "device": device}
        read = reading_rates(sources, settings, options.seconds / 3)
        loaders = {
            title: endless(stack.enter_context(dp.Loader(data, recipe, **settings)))
            for title, data in sources.items()
        }
        repeated = dp.Loader(folder, recipe, repeats=3, **settings)
        loaders["The folder, `repeats=3`"] = endless(stack.enter_context(repeated))
        loaders["Stock DALI's `readers.webdataset`"] = stock_loaders.batches_of(
            stock_loaders.from_shards, scratch / "shards", BATCH_SIZE, threads, device
        )
        rates = (in_short_turns if device == "gpu" else in_turns)(loaders, options.seconds) | rates
    card = torch.cuda.get_device_name() if device == "gpu" else "CPU"
    rows = {title: {"Samples a second": own} for title, own in rates.items()}
    for title, own in read.items():
        rows[title]["Reading alone"] = own
    print_table(f"{card}, {threads} threads", rows)


if __name__ == "__main__":
    main()
