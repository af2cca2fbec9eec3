"""The operators as citizens of a DALI pipeline."""

import warnings

import numba
import numpy as np
import pytest
from nvidia.dali import Pipeline, fn, pipeline_def, types

import dali_norm as dn
from dali_norm import reference
from harness import PerSample, Target, arrays, assert_matches, noise, source

IMAGES = noise([(9, 11, 3), (12, 7, 3), (5, 8, 3), (6, 6, 3)], "uint8")
OPERATORS = ["normalize", "min_max", "instance_norm", "batch_norm", "lrn", "mean", "moments"]
OPERATORS += ["percentile"]


def call(module, operator, x, **keywords):
    required = {"q": (1, 99)} if operator == "percentile" else {}
    return getattr(module, operator)(x, **required, **keywords)


def reader(folder, prefix, samples, device="cpu", **options):
    names = [f"{prefix}{index}.npy" for index in range(len(samples))]
    for name, sample in zip(names, samples, strict=True):
        # Rewriting a file that another pipeline has mapped is a bus error.
        if not (folder / name).exists():
            np.save(folder / name, sample)
    node = fn.readers.numpy(file_root=str(folder), files=names, **options)
    return node.gpu() if device == "gpu" else node


def first(outputs):
    return outputs[0] if isinstance(outputs, tuple) else outputs


@pytest.mark.parametrize("operator", OPERATORS)
def test_source_info_is_that_of_the_data(backend_target, operator, tmp_path):
    def graph():
        x = fn.reshape(reader(tmp_path, "image", IMAGES, backend_target.device), layout="HWC")
        name = {"mean": "weights", "moments": "weights"}.get(operator)
        name = "mask" if operator in ("normalize", "percentile") else name
        own = {name: reader(tmp_path, "other", [image > 9 for image in IMAGES])} if name else {}
        return call(dn, operator, x, backend=backend_target.backend, **own)

    for output in backend_target.pipeline(graph, len(IMAGES)).run():
        names = [output[index].source_info().rsplit("/")[-1] for index in range(len(IMAGES))]
        assert names == [f"image{index}.npy" for index in range(len(IMAGES))]


@pytest.mark.parametrize("taken", [[1, 0, 0, 1], [0] * 4, [1] * 4], ids=str)
def test_conditionals(backend_target, taken):
    backend, device = backend_target.backend, backend_target.device
    means, flags = np.float32([10, 20, 30, 40]), np.array(taken, bool)

    @pipeline_def(batch_size=4, num_threads=2, enable_conditionals=True)
    def branching(x_source, mean_source, flag_source):
        x, mean = fn.external_source(x_source, layout="HWC"), fn.external_source(mean_source)
        if device == "gpu":
            x = x.gpu()
        if fn.external_source(flag_source):
            y = dn.normalize(x, mean=mean, stddev=2, backend=backend)
        else:
            y = dn.lrn(x, alpha=1, backend=backend)
        return y

    sources = (lambda: IMAGES), (lambda: means), (lambda: flags)
    (output,) = branching(*sources, device_id=0 if device == "gpu" else None).run()
    expected = [
        (image - mean) / 2 if flag else reference.lrn([image], alpha=1)[0]
        for image, mean, flag in zip(IMAGES, means, flags, strict=True)
    ]
    assert output.layout() == "HWC"
    assert_matches(arrays(output), expected)


@pytest.mark.parametrize("operator", OPERATORS)
def test_checkpoints(plugin_target, operator, tmp_path):
    def graph():
        x = reader(tmp_path, "image", IMAGES, plugin_target.device, random_shuffle=True, seed=1)
        return first(call(dn, operator, fn.reshape(x, layout="HWC")))

    original = plugin_target.pipeline(graph, 3, enable_checkpointing=True)
    original.run()
    resumed = plugin_target.pipeline(
        graph, 3, enable_checkpointing=True, checkpoint=original.checkpoint()
    )
    for _ in range(3):
        np.testing.assert_equal(arrays(resumed.run()[0]), arrays(original.run()[0]))


@pytest.mark.parametrize("operator", OPERATORS)
def test_common_keywords(backend_target, operator):
    def graph():
        return call(
            dn,
            operator,
            source(IMAGES, "HWC", backend_target.device),
            backend=backend_target.backend,
            name="mine",
            device=backend_target.device,
            preserve=True,
            bytes_per_sample_hint=4096,
        )

    pipeline = backend_target.pipeline(graph, len(IMAGES))
    assert "mine" in [op.name for op in pipeline._ops]
    assert_matches(
        arrays(pipeline.run()[0]), first(call(reference, operator, IMAGES, layout="HWC"))
    )


@pytest.mark.gpu
def test_device_gpu_moves_cpu_input():
    def graph():
        return dn.normalize(source(IMAGES), device="gpu")

    (output,) = Target("plugin", "gpu").pipeline(graph, len(IMAGES)).run()
    assert type(output).__name__ == "TensorListGPU"
    assert_matches(arrays(output), reference.normalize(IMAGES))


def test_constants_and_multiple_input_sets(backend_target):
    def graph():
        inputs = [source(IMAGES, "HWC", backend_target.device) for _ in range(2)]
        keywords = {"mean": types.Constant(3.0), "stddev": types.Constant(np.float32([1, 2, 4]))}
        return tuple(dn.normalize(inputs, backend=backend_target.backend, **keywords))

    for output in backend_target.pipeline(graph, len(IMAGES)).run():
        assert_matches(arrays(output), [(image - 3.0) / [1, 2, 4] for image in IMAGES])


def test_later_operators_see_the_layout_and_type(backend_target):
    def graph():
        x = source(IMAGES, "HWC", backend_target.device)
        y = dn.normalize(x, output_layout="CHW", backend=backend_target.backend)
        return fn.reductions.max(y, axis_names="HW")

    (output,) = backend_target.pipeline(graph, len(IMAGES)).run()
    assert output.layout() == "C"
    assert_matches(arrays(output), [y.max((0, 1)) for y in reference.normalize(IMAGES)])


@pytest.mark.parametrize("operator", OPERATORS)
def test_declared_metadata_is_true(plugin_target, operator):
    """DALI compares what a schema predicts with the output, when it knows the input's."""

    def graph():
        x = fn.external_source(lambda: IMAGES, layout="HWC", dtype=types.UINT8, ndim=3)
        planar = (
            {} if operator in ("lrn", "mean", "moments", "percentile") else {"output_layout": "CHW"}
        )
        return first(call(dn, operator, x, device=plugin_target.device, **planar))

    assert plugin_target.pipeline(graph, len(IMAGES)).run()[0].dtype == types.FLOAT


@pytest.mark.parametrize("operator", [*OPERATORS, "resample"])
def test_schemas_are_documented(operator):
    assert "Keyword args" in getattr(fn.plugin.norm, operator).__doc__


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_resample_keeps_source_info_and_layout(backend_target, tmp_path):
    def graph():
        x = fn.reshape(reader(tmp_path, "x", IMAGES, backend_target.device), layout="HWC")
        return dn.resample(x, size=(3, 4), backend=backend_target.backend)

    (output,) = backend_target.pipeline(graph, len(IMAGES)).run()
    assert (output.layout(), output.dtype) == ("HWC", types.UINT8)
    assert output[1].source_info().endswith("x1.npy")


def test_a_numba_kernel_that_raises_is_reported(monkeypatch):
    from dali_norm.backends.numba import kernels

    @numba.cfunc("int64(int64, int64, int64)")
    def failing(plan, source, output):
        raise MemoryError

    monkeypatch.setattr(kernels, "compiled", lambda kernel: failing)
    with pytest.raises(RuntimeError, match="Numba kernel failed on sample 0"):
        Target("numba").run("normalize", IMAGES, "HWC")


def test_serializes_with_the_plugin_only():
    with Pipeline(1, 1, None) as pipeline:
        pipeline.set_outputs(dn.normalize(fn.external_source(name="x"), backend="python"))
    with pytest.raises(RuntimeError, match="serializ"):
        pipeline.serialize()


IMAGENET = {"mean": [0.485, 0.456, 0.406], "stddev": [0.229, 0.224, 0.225]}
UNIT = {"mean": 0.5, "stddev": 0.25}


@pytest.mark.parametrize("operator, required", [("normalize", {}), ("resample", {"size": (4, 4)})])
@pytest.mark.parametrize(
    "dtype, keywords, advice",
    [
        ("uint8", IMAGENET, "Multiply both by 255,"),
        ("uint8", UNIT, "Multiply both by 255,"),
        ("uint16", UNIT, "Multiply both by 65535,"),
        ("uint8", UNIT | {"unit_scale_warning": False}, None),
        ("uint8", {"mean": 128, "stddev": 0.25}, None),
        ("float32", UNIT, None),
    ],
)
def test_unit_scale_statistics_on_pixels_warn_once(
    backend_target, operator, required, dtype, keywords, advice, capfd
):
    def graph():
        x = source([image.astype(dtype) for image in IMAGES], "HWC", backend_target.device)
        backend = backend_target.backend_for(dtype, "HWC")
        return getattr(dn, operator)(x, backend=backend, **required, **keywords)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pipeline = backend_target.pipeline(graph, len(IMAGES))
        for _ in range(3):
            pipeline.run()
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in caught)
    assert said.count("0-1 scale") == (advice is not None)
    assert (advice or "") in said


TOPS, LEFTS = PerSample(np.int32([0, 3, 1, 2])), PerSample(np.float32([[4], [0], [2], [1]]))
LEVELS = PerSample(np.uint8([10, 90, 200, 3]))


@pytest.mark.parametrize(
    "operator, lists",
    [
        ("normalize", {"roi_start": [TOPS, LEFTS, 0], "roi_shape": (2, TOPS, np.int64(3))}),
        ("normalize", {"mean": [LEVELS, 0.1, LEFTS], "stddev": [2, 4, LEVELS]}),
        ("resample", {"size": (LEVELS, 5), "roi_start": [TOPS, LEFTS], "window_start": [1, TOPS]}),
    ],
)
def test_lists_may_hold_per_sample_values(backend_target, operator, lists):
    def graph():
        nodes = {
            name: [backend_target.node(name, item) for item in items]
            for name, items in lists.items()
        }
        x = source(IMAGES, "HWC", backend_target.device)
        return getattr(dn, operator)(x, backend=backend_target.backend, **nodes)

    def by_hand(items):
        def value(item, i):
            return item.values[i].item() if isinstance(item, PerSample) else item

        return PerSample([value(item, i) for item in items] for i in range(len(IMAGES)))

    formula = getattr(reference, operator)
    expected = formula(IMAGES, layout="HWC", **{k: by_hand(items) for k, items in lists.items()})
    assert_matches(arrays(backend_target.pipeline(graph, len(IMAGES)).run()[0]), expected)
    np.testing.assert_equal(formula(IMAGES, layout="HWC", **lists), expected)


@pytest.mark.parametrize(
    "rest, words", [([0], "3 axes"), ([0.5, 0], "has 0.5"), ([2**40 + 1, 0], "1099511627777")]
)
def test_such_a_list_is_checked_like_any_other(backend_target, rest, words):
    def graph():
        x = source(IMAGES, "HWC", backend_target.device)
        start = [source(TOPS.values), *rest]
        return dn.normalize(x, roi_start=start, backend=backend_target.backend)

    with pytest.raises((ValueError, RuntimeError), match=f"`roi_start`.*{words}"):
        backend_target.pipeline(graph, len(IMAGES)).run()
