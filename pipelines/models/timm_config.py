"""timm's evaluation transform."""

import math

from dali_norm._arguments import INTERPOLATIONS

from ..stages.crops import CenterCrop, CenterCropOrPad
from ..stages.resizing import Resize, ResizeKeepingRatio
from ..stages.stage import Stage
from ..statistics import PRESETS
from .settings import Preprocessing, Settings, by_channel, cannot_follow, one_of, positive

_DEFAULTS = {
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": PRESETS["imagenet"].mean,
    "std": PRESETS["imagenet"].stddev,
}
# Options of `create_transform` that a data config may have been given.
_UNFOLLOWED = ("crop_border_pixels", "naflex", "patchify", "use_prefetcher", "is_training")


def from_timm(config: Settings) -> Preprocessing:
    """`config` is a data config or a `pretrained_cfg`."""
    for name in filter(config.get, _UNFOLLOWED):
        raise cannot_follow(name, config[name], "none")
    one_of("normalize", config.get("normalize", True), [True])
    given = {name: config.get(name) or default for name, default in _DEFAULTS.items()}
    shape = config.get("input_size")
    if not isinstance(shape, list | tuple) or len(shape) != 3 or shape[0] != 3:
        raise cannot_follow("input_size", shape, "(3, height, width)")
    size = tuple(shape[1:])
    larger = [math.floor(side / positive("crop_pct", given["crop_pct"])) for side in size]
    mean, stddev = (255 * by_channel(name, given[name]) for name in ("mean", "std"))
    interpolation = one_of("interpolation", given["interpolation"], INTERPOLATIONS)
    mode = one_of("crop_mode", given["crop_mode"], ("center", "squash", "border"))
    stages: list[Stage]
    if mode == "border":
        resize = ResizeKeepingRatio(larger, fits=True, interpolation=interpolation)
        stages = [resize, CenterCropOrPad(size, fill=mean.round().tolist())]
    elif mode == "squash":
        stages = [Resize(larger, interpolation=interpolation), CenterCrop(size)]
    elif larger[0] == larger[1]:
        stages = [Resize(larger[0], interpolation=interpolation), CenterCrop(size)]
    else:
        stages = [ResizeKeepingRatio(larger, interpolation=interpolation), CenterCrop(size)]
    return Preprocessing(stages, mean, stddev)
