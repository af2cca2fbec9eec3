"""Every exported stage against its reference at users' sizes, where DALI splits its work."""

import functools
import inspect

import dali_norm.pipelines as dp
import numpy as np
import pytest

from folders import encoded, noise, npy, photo, tiff, write

PHOTO = np.array(photo(640, 480))
PICTURES, VOLUMES = ("HWC", "CHW", "HW"), ("CDHW", "DHWC", "DHW")
SUPPLIED = {"mean": 100, "stddev": 50}


def stored(layout):
    """The file's values, and its mask's."""
    if layout in PICTURES:
        forms = {"HWC": PHOTO, "CHW": PHOTO.transpose(2, 0, 1), "HW": PHOTO[..., 1]}
        return forms[layout], PHOTO[..., 0] // 8
    shape = [4 if axis == "C" else 128 for axis in layout]
    return noise(*shape, dtype="f4"), noise(128, 128, 128)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("full_size")

    @functools.cache
    def source(layout, kind="arrays"):
        values, mask = stored(layout)
        save = {"arrays": npy, "bands": tiff, "images": encoded}[kind]
        copies = {"a": (values, mask), "b": (values[::-1], mask[::-1])}
        names = [f"{kind} {layout} {name}" for name in "ab"[: 1 + (layout in PICTURES)]]
        for name in names:
            x, y = copies[name[-1]]
            write(root, {name: save(np.ascontiguousarray(x)), f"{name} mask": npy(y)})
        return dp.Files(names, masks=[f"{name} mask" for name in names], root=root, kind=kind)

    return source


def spatial(layout):
    return layout.replace("C", "")


def window(layout):
    return (301, 433) if layout in PICTURES else (97, 101, 140)


def axis_sets(layout):
    """Each axis alone, and those of a channel together."""
    return [*layout, spatial(layout)]


def flips(axes):
    return [dp.RandomFlip(1, axis) for axis in axes]


def along(kind, sets, **keywords):
    return [kind(axis_names=axes, **keywords) for axes in sets]


def policy(interpolation):
    warps = {"rotate": 40, "shear_x": 0.3, "shift_y": 9.5, "translate_x_share": 0.1}
    listed = [
        dp.Operation(name, change=most, signed=True, spread=2) for name, most in warps.items()
    ]
    return dp.Policy(
        [*listed, dp.Operation("blur", 2)], interpolation=interpolation, fill=(9, 8, 7)
    )


MODES = "constant", "edge", "reflect", "symmetric"
ALL = PICTURES + VOLUMES
# For each stage, the layouts that it takes, and from a layout to its cases.
TABLE = {
    dp.RandomFlip: (ALL, flips),
    dp.CenterCrop: (ALL, lambda axes: [dp.CenterCrop(window(axes)), dp.CenterCrop((500, 99))]),
    dp.RandomCrop: (ALL, lambda axes: [dp.RandomCrop(window(axes), padding=9), dp.RandomCrop(120)]),
    dp.CropToForeground: (ALL, lambda _: [dp.CropToForeground(3)]),
    dp.RandomRot90: (ALL, lambda _: [dp.RandomRot90()]),
    dp.RandomAffine: (ALL, lambda _: [dp.RandomAffine(30, (0.1, 0.1), (0.7, 1.4), 10)]),
    dp.GaussianBlur: (ALL, lambda _: [dp.GaussianBlur((0.5, 1))]),
    dp.GaussianNoise: (ALL, lambda _: [dp.GaussianNoise(5)]),
    dp.RandomGamma: (ALL, lambda _: [dp.RandomGamma(2)]),
    dp.RandomScaleShift: (ALL, lambda _: [dp.RandomScaleShift(0.2, 9)]),
    dp.Resize: (
        PICTURES,
        lambda _: [dp.Resize(256), dp.Resize((700, 99), interpolation="bicubic")],
    ),
    dp.RandomResizedCrop: (PICTURES, lambda _: [dp.RandomResizedCrop(384)]),
    dp.Grayscale: (["HWC"], lambda _: [dp.Grayscale(), dp.Grayscale(3)]),
    dp.ColorJitter: (["HWC", "HW"], lambda _: [dp.ColorJitter(0.4, 0.4, 0.4, 0.1)]),
    dp.RandAugment: (["HWC", "HW"], lambda _: [dp.RandAugment(14, 5)]),
    dp.TrivialAugmentWide: (["HWC", "HW"], lambda _: [dp.TrivialAugmentWide()]),
    dp.RandomErasing: (ALL, lambda _: [dp.RandomErasing(1, value=7, count=(1, 2))]),
    dp.Policy: (
        ["HWC", "HW"],
        lambda _: [policy(own) for own in ("nearest", ("bilinear", "bicubic"))],
    ),
    **{
        type(stage): (["HWC"], lambda _, stage=stage: [stage])
        for stage in [
            dp.RandomInvert(1),
            dp.RandomEqualize(1),
            dp.RandomAutocontrast(1),
            dp.RandomGrayscale(1),
            dp.RandomPosterize(3, 1),
            dp.RandomSolarize(99, 1),
            dp.RandomAdjustSharpness(2, 1),
            dp.RandomResize(200, 700),
            dp.ScaleJitter(500),
            dp.RandomShortestSize([300, 600], 650),
            dp.ResizeKeepingRatio((300, 200)),
            dp.CenterCropOrPad(500, (1, 2, 3)),
            dp.Views(dp.RandomFlip(), dp.RandomCrop(300)),
            dp.Compose(dp.RandomFlip(), dp.RandomCrop(300)),
        ]
    },
    dp.RGB: (["HWC", "CHW"], lambda _: [dp.RGB()]),
    dp.Pad: (
        ["HWC", "CHW", "HW", "DHW"],
        lambda axes: [dp.Pad((9, 1, 0, 700 if axes in PICTURES else 7), 3, mode) for mode in MODES],
    ),
    dp.RandomRotation: (PICTURES, lambda _: [dp.RandomRotation(50, expand=True, fill=9)]),
    dp.RandomPerspective: (PICTURES, lambda _: [dp.RandomPerspective(0.6, 1, fill=9)]),
    dp.CutMix: (ALL, lambda _: [dp.CutMix()]),
    dp.MixUp: (ALL, lambda _: [dp.MixUp()]),
    dp.RandomApply: (ALL, lambda _: [dp.RandomApply(dp.RandomFlip(1, "H"), 0.9)]),
    dp.RandomChoice: (ALL, lambda axes: [dp.RandomChoice(*flips(spatial(axes)))]),
    dp.Normalize: (
        ALL,
        lambda axes: [
            *along(dp.Normalize, axis_sets(axes)),
            dp.Normalize(flip_probability=1, **SUPPLIED),
        ],
    ),
    dp.MinMax: (
        ALL,
        lambda axes: (
            along(dp.MinMax, axes) + along(dp.MinMax, [spatial(axes)], percentiles=(1, 99))
        ),
    ),
    dp.InstanceNorm: (ALL, lambda _: [dp.InstanceNorm()]),
    dp.BatchNorm: (ALL, lambda _: [dp.BatchNorm()]),
    dp.LRN: (ALL, lambda axes: along(dp.LRN, axes, size=3)),
    dp.Mean: (ALL, lambda axes: along(dp.Mean, axis_sets(axes))),
    dp.Moments: (ALL, lambda axes: along(dp.Moments, axis_sets(axes))),
}
DECODERS = {dp.Decode: "images", dp.DecodeBands: "bands"}
IN_EVERY_CASE = {dp.Stage, dp.Read, dp.DecodeArray}


def assert_checked(source, stages, device):
    report = dp.check(source, dp.Recipe(*stages), device=device)
    report.assert_ok()
    assert not report.unchecked and not report.remarks


def test_no_stage_is_missing_from_the_table():
    exported = (getattr(dp, name) for name in dp.__all__)
    stages = {kind for kind in exported if inspect.isclass(kind) and issubclass(kind, dp.Stage)}
    assert stages == {*TABLE, *DECODERS, *IN_EVERY_CASE}


@pytest.mark.parametrize("decoder", DECODERS, ids=lambda kind: kind.__name__)
def test_a_decoder(data, decoder, device):
    assert_checked(data("HWC", DECODERS[decoder]), [decoder()], device)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [(kind, layout) for kind, (layouts, _) in TABLE.items() for layout in layouts],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_stage_alone(data, kind, layout, device):
    source = data(layout)
    if kind is dp.MixUp:  # it refuses masks
        source = dp.Files(source.files, kind="arrays")
    if kind in (dp.MixUp, dp.CutMix):
        source = source.subset([0, -1])
    for stage in TABLE[kind][1](layout):
        assert_checked(source, [dp.DecodeArray(layout), stage], device)


@pytest.mark.parametrize("layout", ALL)
def test_fused_runs(data, layout, device):
    flip, normalize = dp.RandomFlip(1), dp.Normalize(**SUPPLIED)
    runs = [[dp.RandomCrop(window(layout), pad_if_needed=True), flip, dp.Normalize()]]
    if layout in PICTURES:
        runs += [
            [dp.RandomResizedCrop(384), flip, normalize],
            [dp.RandomCrop(400), dp.Resize(333), dp.CenterCrop(320), flip, normalize],
            [dp.Resize(300), dp.RandomCrop(320, padding=16), flip, dp.RandomFlip(1, "H")],
            [dp.RandomCrop(400), flip],
        ]
    for stages in runs:
        assert_checked(data(layout), [dp.DecodeArray(layout), *stages], device)


@pytest.mark.parametrize("layout", ["HWC", "CDHW"])
def test_flips_through_the_loader_equal_numpy_s(data, layout, device):
    values, mask = stored(layout)
    for axis in spatial(layout):
        recipe = dp.Recipe(dp.DecodeArray(layout), dp.RandomFlip(1, axis))
        (batch,) = dp.Loader(data(layout), recipe, shuffle=False, num_threads=4, device=device)
        assert np.array_equal(batch.images[0].cpu(), np.flip(values, layout.index(axis)))
        assert np.array_equal(batch.masks[0].cpu(), np.flip(mask, spatial(layout).index(axis)))


def test_large_ids_come_through_exactly(tmp_path, device):
    write(tmp_path, {"x": encoded(PHOTO), "y": npy(2**31 - 1 - PHOTO[..., 0].astype("i4"))})
    source = dp.Files(["x"] * 2, masks=["y"] * 2, root=tmp_path)
    stages = [dp.RandomResizedCrop(384), dp.RandomCrop(400, 9), dp.RandAugment(9), dp.CutMix()]
    assert_checked(source, [dp.Decode(), *stages, dp.RandomFlip(1)], device)
