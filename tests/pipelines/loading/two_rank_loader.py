"""Run under torchrun: prints what each rank got in each step of two epochs."""

import json
import sys

import dali_norm.pipelines as dp
from torch import distributed

distributed.init_process_group("gloo")
loader = dp.Loader(dp.Folder(sys.argv[1], distributed=True), dp.validation(8), batch_size=2)
epochs = []
for _ in range(2):
    epochs.append([])
    for batch in loader:
        distributed.barrier()  # would hang or fail if a rank took fewer steps
        epochs[-1].append([batch.indices.tolist(), batch.padding.tolist()])
ranks = [None, None]
distributed.all_gather_object(ranks, epochs)
if distributed.get_rank() == 0:
    print(json.dumps(ranks))
distributed.destroy_process_group()
