"""python lightning_program.py STRATEGY DEVICE DATA: trains for three epochs, and resumes."""

import json
import sys
from pathlib import Path

import dali_norm.pipelines as dp
import lightning
import torch

STRATEGY, DEVICE, DATA = *sys.argv[1:3], Path(sys.argv[3])


class Classifier(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.seen, self.linear = run, [], torch.nn.Linear(3 * 8 * 8, 3)

    def training_step(self, batch):
        images, labels = batch
        self.seen.append(batch.indices[~batch.padding.cpu()].tolist())
        return torch.nn.functional.cross_entropy(
            self.linear(images.flatten(1)), labels, reduction="sum"
        )

    def validation_step(self, batch):
        self.log("brightness", batch[0].mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)

    def on_train_end(self):
        (DATA.parent / f"{self.run} {self.global_rank}.json").write_text(json.dumps(self.seen))


def checkpoints():
    def saving(name, **when):
        return lightning.pytorch.callbacks.ModelCheckpoint(
            DATA.parent, name, save_top_k=-1, auto_insert_metric_name=False, **when
        )

    return [saving("step {step}", every_n_train_steps=1), saving("epoch {epoch}", every_n_epochs=1)]


def main():
    ranks = 1 if STRATEGY == "auto" else 2
    train = dp.Loader(DATA, dp.train(8), batch_size=2, device=DEVICE)
    validation = dp.Loader(DATA, dp.validation(8), shuffle=False, device=DEVICE)
    assert len(train) == 9  # on every rank, until the group exists
    steps = -(-17 // (2 * ranks))
    runs = {
        "whole": None,
        "within": f"step {steps + 2}",
        "last batch": f"step {steps}",
        "between": "epoch 0",
    }
    for run, checkpoint in runs.items():
        trainer = lightning.Trainer(
            accelerator=DEVICE, devices=ranks, strategy=STRATEGY, max_epochs=3, logger=False,
            enable_progress_bar=False, enable_checkpointing=not checkpoint,
            callbacks=[] if checkpoint else checkpoints(),
        )  # fmt: skip
        trainer.fit(
            Classifier(run),
            train,
            validation,
            ckpt_path=checkpoint and DATA.parent / f"{checkpoint}.ckpt",
        )
        if STRATEGY != "ddp_spawn":
            trainer.save_checkpoint(DATA.parent / "last.ckpt")
    assert len(list(train)) == len(train)


if __name__ == "__main__":
    main()
