"""Batches that take the shortcuts: like samples, large outputs, and slabs of many tiles."""

import numpy as np
import pytest
import torch
from nvidia.dali import fn

import dali_norm as dn
from dali_norm import reference
from dali_norm.reference import PerSample
from harness import TYPES, Target, arrays, assert_matches, noise

PER_CHANNEL = {"axis_names": "HW"}


@pytest.mark.parametrize("layout, shape", [("HWC", (29, 31, 3)), ("CHW", (3, 29, 31))])
def test_runs_of_like_samples(target, layout, shape):
    other = tuple(3 if extent == 3 else 40 for extent in shape)
    samples = noise([shape] * 4 + [other] + [shape] * 2 + [(0, 0, 0)] + [shape] * 3)
    own = PerSample([np.float32([1, 2, 3]) * (index + 1) for index in range(len(samples))])
    mirror = PerSample([np.array(flag) for flag in (1, 1, 1, 0, 0, 0, 0, 1, 0, 1, 1)])
    for keywords in {}, {"scale": [1, 2, 3]}, {"mean": own, "shift": own}, {"mirror": mirror}:
        target.check("normalize", samples, layout, **PER_CHANNEL, **keywords)
    target.check("normalize", samples, layout, axis_names="C")
    for batch in False, True:
        target.check("moments", samples[:7], layout, batch=batch, **PER_CHANNEL)


@pytest.mark.parametrize(
    "order", [(0, 2, 4, 6), (6, 5, 4, 3), (2, 2, 2, 2), (0, 1, 2, 5, 6, 3, 3)], ids=str
)
@pytest.mark.parametrize("layout, shape", [("HWC", (29, 31, 3)), ("CHW", (3, 29, 31))])
def test_like_samples_anywhere_in_memory(device, order, layout, shape):
    store = host = np.stack(noise([shape] * 7))
    if device == "gpu":
        store = torch.from_numpy(host).cuda()

    def graph():
        views = [store[index] for index in order]
        x = fn.external_source(lambda: views, no_copy=True, device=device, layout=layout)
        return dn.normalize(x, **PER_CHANNEL)

    (batch,) = Target("plugin", device).pipeline(graph, len(order)).run()
    expected = reference.normalize([host[i] for i in order], layout=layout, **PER_CHANNEL)
    assert_matches(arrays(batch), expected)


@pytest.mark.parametrize("backend", ["plugin", "numba"])
@pytest.mark.parametrize("input_type", ["uint8", "float32"])
@pytest.mark.parametrize(
    "channels, output_type, output_layout",
    [
        (3, "float32", "HWC"),
        (3, "float32", "CHW"),
        (37, "float32", "HWC"),
        (5, "float16", "HWC"),
        (1, "uint8", "HWC"),
    ],
)
def test_an_output_past_the_cache_has_the_same_bits(
    backend, input_type, channels, output_type, output_layout
):
    # An odd size, so that the outputs start at every alignment.
    (sample,) = noise([(33_001 // channels // 7 | 1, 7, channels)], input_type)
    keywords = PER_CHANNEL | {"dtype": TYPES[output_type], "output_layout": output_layout}
    keywords |= {"scale": 40, "shift": 100, "clip": (60, 150)}
    (alone,) = Target(backend).check("normalize", [sample], "HWC", **keywords)
    copies = (33 << 20) // alone.nbytes
    for output in Target(backend).run("normalize", [sample] * copies, "HWC", **keywords):
        assert output.tobytes() == alone.tobytes()


@pytest.mark.parametrize("operator", ["normalize", "min_max"])
@pytest.mark.parametrize("pixels", [5_000, 150_000])
def test_tiles_that_a_mask_leaves_nearly_empty(target, operator, pixels):
    sample = np.zeros((pixels, 4), np.float32)
    last = sample[-pixels // 3 :]
    last[:, :2] = np.random.default_rng(0).normal(1e4, 0.01, (len(last), 2))
    last[:, 2] = 0.1
    sample[0, 1] = -1e9
    (output,) = target.check(operator, [sample], axes=0, mask="nonzero")
    assert not output[:, 2:].any()
