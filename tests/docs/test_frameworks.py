"""The manual's Lightning and Accelerate programs, each on two processes."""

import json
import re

import numpy as np
import pytest

from folders import ROOT, class_folders, free_port, python, two_ranks

PAGE = (ROOT / "docs" / "pytorch.md").read_text()
# Around the program. 129 files take two steps on each rank, and leave one with only padding.
BEFORE = """
import json, os, pathlib, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
rates = []
register_optimizer_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"]))
"""
AFTER = """
rank = torch.distributed.get_rank()
weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
whole = dp.Loader("data/val", dp.validation(32), shuffle=False, rank=0, world_size=1)
alone = sum(int((getattr(model, "module", model)(x).argmax(1) == y).sum()) for x, y in whole) / 129
found = {"rates": rates, "weights": weights, "accuracy": float(ACCURACY), "alone": alone}
pathlib.Path(f"rank{rank}.json").write_text(json.dumps(found))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
ACCURACY = {
    "Lightning": "trainer.callback_metrics['accuracy']",
    "Accelerate": "right / (right + wrong)",
}


@pytest.mark.parametrize("framework", ACCURACY)
def test_weights_schedules_and_metrics_agree(tmp_path, framework):
    for part in "train", "val":
        class_folders(tmp_path / "data" / part, 129)
    program = re.search(rf"## {framework}\n.*?```py\n(.*?)```", PAGE, re.DOTALL)[1]
    after = AFTER.replace("ACCURACY", ACCURACY[framework])
    (tmp_path / "program.py").write_text(BEFORE + program + after)
    on_cpu = {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true", "cwd": tmp_path}
    if framework == "Lightning":
        python("program.py", MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), **on_cpu)
    else:
        two_ranks("program.py", **on_cpu)
    first, second = (json.loads((tmp_path / f"rank{n}.json").read_text()) for n in range(2))
    assert first == second and np.isfinite(first["weights"]).all()
    assert first["rates"] == pytest.approx(0.005 * (1 + np.cos(np.arange(6) / 6 * np.pi)))
    assert first["accuracy"] == pytest.approx(first["alone"])


# Around the Trainer's program: it is run, and then again from the first of its checkpoints.
TRAINER = """
import shutil, sys, datasets, dali_norm.pipelines as dp, transformers
files = dp.Folder("images")
images = [{"bytes": open(file, "rb").read(), "path": None} for file in files.files]
features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=files.classes))
columns = {"image": images, "label": files.labels}
datasets.Dataset.from_dict(columns, features).to_parquet("data/train.parquet")
forward, runs = transformers.ResNetForImageClassification.forward, []

def recorded(self, pixel_values, labels):
    runs[-1].append((pixel_values.sum().item(), labels.tolist()))
    return forward(self, pixel_values, labels)

transformers.ResNetForImageClassification.forward = recorded
weights = []
for _ in range(2):
    runs.append([])
    exec(open("program.py").read(), names := {})
    weights.append(names["model"].classifier[1].weight.tolist())
    for step in 8, 10:
        shutil.rmtree(f"runs/checkpoint-{step}")
assert len(runs[0]) == 10 and runs[1] == runs[0][4:], runs
assert weights[0] == weights[1]
"""


def test_the_trainer_resumes_within_an_epoch(tmp_path):
    class_folders(tmp_path / "images", 37)
    (tmp_path / "data").mkdir(), (tmp_path / "runs").mkdir()
    program = re.search(r"## Hugging Face's Trainer\n.*?```py\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "program.py").write_text(program)
    python(
        "-c",
        TRAINER,
        cwd=tmp_path,
        CUDA_VISIBLE_DEVICES="",
        HF_HOME=str(tmp_path),
        HF_HUB_OFFLINE="1",
    )
