"""The manual's table of what converts is the code's."""

import re

import timm.data.auto_augment
import timm.data.random_erasing
import torch
from dali_norm.pipelines.converting.conversion import key_of
from dali_norm.pipelines.converting.table import CONVERTERS
from torchvision.transforms import _presets, v2

from folders import ROOT

MODULES = {
    "torchvision": [v2, _presets],
    "torch": [torch.nn],
    "timm": [timm.data, timm.data.transforms, timm.data.auto_augment, timm.data.random_erasing],
}


def test_the_table_lists_the_libraries_classes_that_convert():
    text = (ROOT / "docs/transforms.md").read_text()
    rows = re.findall(rf"^\| ({'|'.join(MODULES)}) \|.*\|(.*)\|$", text, re.MULTILINE)
    listed = [
        key_of(next(getattr(own, name) for own in MODULES[library] if hasattr(own, name)))
        for library, names in rows
        for name in re.findall(r"`(\w+)`", names)
    ]
    assert sorted(listed) == sorted(CONVERTERS)
