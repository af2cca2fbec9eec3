"""Images a second while a ResNet trains from JPEG files, beside stock DALI and no loading."""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import dali_norm.pipelines as dp
import torch
import torchvision
from nvidia.dali import types

import stock_loaders
from jobs import JOBS
from rates import Batches, endless, in_turns, print_table

JOB = JOBS["jpeg"]
Step = Callable[[torch.Tensor, torch.Tensor], None]


def steps_of(name: str) -> dict[str, Step]:
    """In float16 and channels-last memory."""
    model = torchvision.models.get_model(name).cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
    x = torch.randn(JOB.batch_size, 3, 224, 224, dtype=torch.float16, device="cuda")
    x, y = (
        x.contiguous(memory_format=torch.channels_last),
        torch.zeros(len(x), dtype=torch.long).cuda(),
    )

    def learn() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            learn()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        learn()

    def fed(run: Callable[[], None]) -> Step:
        def step(images: torch.Tensor, labels: torch.Tensor) -> None:
            x.copy_(images), y.copy_(labels.view(-1))
            run()

        return step

    return {"eager": fed(learn), "as a CUDA graph": fed(graph.replay)}


def trained_on(batches: Batches, step: Step) -> Batches:
    for images, labels in batches:
        step(images, labels)
        yield images, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    parser.add_argument("--models", nargs="+", default=["resnet18", "resnet50"])
    parser.add_argument("--data", type=Path, help="a folder to keep the files in")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    # First, since a running loader would spoil the capture.
    steps = {
        f"{name}, {how}": step for name in options.models for how, step in steps_of(name).items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        root, size, threads = (
            JOB.root_in(options.data or Path(scratch)),
            JOB.batch_size,
            options.threads,
        )
        ours = endless(
            dp.Loader(
                JOB.data(root), JOB.recipe(types.FLOAT16), batch_size=size, num_threads=threads
            )
        )
        loaders = {"No loading": itertools.repeat(tuple(next(ours))), "dali-norm": ours}
        graphs = {
            g.__name__: stock_loaders.batches_of(g, root, size, threads, "gpu") for g in JOB.stock
        }
        rows = {}
        for title, step in steps.items():
            training = {name: trained_on(own, step) for name, own in (loaders | graphs).items()}
            rows[title] = rates = in_turns(training, options.seconds)
            rates["Stock DALI"] = max([rates.pop(name) for name in graphs])
    print_table(f"Images a second; {torch.cuda.get_device_name()}, {threads} threads", rows)


if __name__ == "__main__":
    main()
