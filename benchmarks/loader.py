"""JPEG files to training batches, in images a second, beside stock DALI and torchvision."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import dali_norm.pipelines as dp
import torch
import torchvision
from dali_norm.pipelines.devices import choose_device
from nvidia.dali import types

from jpegs import make_jpegs
from peer_loaders import CLASSES, stock_loader, torchvision_loader

BATCHES_PER_EPOCH, ROUNDS, PREFETCHED = 24, 3, 6
Batches = Iterator[Any]


def endless(loader: Iterable[Any]) -> Batches:
    while True:
        yield from loader


def rate(batches: Batches, seconds: float, prefetched: int = PREFETCHED, burst: int = 1) -> float:
    def skip_prefetched() -> Any:
        # What was prefetched while another loader ran would count as free.
        *_, (images, _) = itertools.islice(batches, prefetched)
        return images

    is_cuda = skip_prefetched().is_cuda
    if is_cuda:
        torch.cuda.synchronize()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += sum(len(images) for images, _ in itertools.islice(batches, burst))
    if is_cuda:
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def in_turns(loaders: dict[str, Batches], seconds: float) -> dict[str, float]:
    """A drift in the machine's speed then touches all alike."""
    rates: dict[str, list[float]] = {name: [] for name in loaders}
    for _, name in itertools.product(range(ROUNDS), loaders):
        rates[name].append(rate(loaders[name], seconds / ROUNDS))
    return {name: statistics.median(values) for name, values in rates.items()}


def dali_loaders(
    root: Path, batch_size: int, threads: int, device: str, only_strong: bool
) -> dict[str, Batches]:
    names = sorted(path.name for path in root.iterdir())
    folder = dp.Folder(root, classes=names + [f"other {n}" for n in range(len(names), CLASSES)])

    def ours(make: Callable[..., dp.Recipe], exact: bool = True, **options: Any) -> Batches:
        recipe = make(dtype=types.FLOAT16, decode=dp.Decode(exact=exact))
        if not options:
            dp.check(folder, recipe, device=device, limit=8).assert_ok()
        options |= {"batch_size": batch_size, "num_threads": threads, "device": device}
        return endless(dp.Loader(folder, recipe, **options))

    def stock(how: str) -> Batches:
        return iter(stock_loader(root, batch_size, threads, device, how))

    loaders = {
        "dali_norm": ours(dp.train),
        "dali_norm, cached": ours(dp.train, cache="8GB"),
        "dali_norm, `train_strong`": ours(dp.train_strong),
        "dali_norm, `train_strong`, cached": ours(dp.train_strong, cache="8GB"),
    }
    if not only_strong:
        loaders["stock DALI, exact chroma"] = stock("exact")
        loaders["stock DALI at its fastest"] = stock("fastest")
    if not only_strong and device == "gpu":
        loaders["dali_norm, `exact=False`"] = ours(dp.train, exact=False)
        loaders["stock DALI, cached"] = stock("cached")
    for batches in loaders.values():
        for _ in itertools.islice(batches, 2 * BATCHES_PER_EPOCH):
            pass
    return loaders


def resnet_trainer() -> Callable[[Batches], Batches]:
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def trained_on(batches: Batches) -> Batches:
        for images, labels in batches:
            targets = labels if labels.is_floating_point() else labels.long()
            with torch.autocast("cuda", torch.float16):
                logits = model(images.contiguous(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield images, labels

    return trained_on


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 4])
    parser.add_argument("--seconds", type=float, default=2.4, help="for each figure")
    parser.add_argument(
        "--strong", action="store_true", help="only train_strong, beside train and torchvision"
    )
    options = parser.parse_args()
    device = choose_device(options.device, "plugin")
    batch_size = 256 if device == "gpu" else 32
    columns: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        make_jpegs(root := Path(folder), batch_size * BATCHES_PER_EPOCH)
        # First, so that its workers are forked before DALI starts threads. They deliver in bursts.
        theirs: dict[int, dict[str, float]] = {n: {} for n in options.threads}
        for n, is_strong in itertools.product(theirs, [True] if options.strong else [False, True]):
            name = "torchvision, `train_strong`" if is_strong else "torchvision"
            batches = iter(torchvision_loader(root, batch_size, n, device, is_strong))
            theirs[n][name] = rate(batches, options.seconds, 2 * n, n)
            del batches  # ends its workers
        for threads in options.threads:
            loaders = dali_loaders(root, batch_size, threads, device, options.strong)
            columns[f"{threads} threads"] = in_turns(loaders, options.seconds) | theirs[threads]
        if device == "gpu" and not options.strong:
            loaders["no loading"] = itertools.repeat(tuple(next(loaders["dali_norm"])))
            train = resnet_trainer()
            training = {name: train(batches) for name, batches in loaders.items()}
            columns[f"Training ResNet-18, {threads} threads"] = in_turns(training, options.seconds)
    print(
        f"{torch.cuda.get_device_name() if device == 'gpu' else 'CPU'}, batches of {batch_size}\n"
    )
    print(f"| Images/s | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in dict.fromkeys(itertools.chain(*columns.values())):
        cells = (f"{rates[name]:,.0f}" if name in rates else "" for rates in columns.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
