"""Recipes with one faulty stage, named as `--pipeline planted_faults:validation_2` takes them."""

import dali_norm.pipelines as dp
import numpy as np
from nvidia.dali import fn


def plant(recipe, index, fault):
    stage = recipe.stages[index]
    apply = stage.apply
    stage.apply = lambda x, spec, **drawn: fault(apply(x, spec, **drawn), stage.output(spec))
    return recipe


def swap_files(y, spec):
    return fn.permute_batch(y, indices=fn.batch_permutation(no_fixed_points=True))


def erase_patch(y, spec):
    return fn.erase(y, anchor=[3, 5], shape=[2, 2], axis_names="HW", fill_value=1)


def off_by_a_thousandth(y, spec):
    return y * np.float32(1.001)


def __getattr__(name):
    ready, _, index = name.rpartition("_")
    if not index.isdigit():
        raise AttributeError(name)
    recipe = getattr(dp, ready)()
    is_last = int(index) == len(recipe.stages) - 1
    fault = swap_files if index == "0" else off_by_a_thousandth if is_last else erase_patch
    return plant(recipe, int(index), fault)
