"""What happens on import, which needs a fresh process: version checks, caches and dynamic mode."""

import shutil
import subprocess
import sys
import textwrap

import nvidia.dali

import dali_norm as dn

RUN = """
def run(**keywords):
    import numpy as np
    from nvidia.dali import Pipeline
    with Pipeline(1, 1, None) as pipeline:
        pipeline.set_outputs(dn.normalize(np.float32([1, 3]), **keywords))
    return np.array(pipeline.run()[0][0]).tolist()
"""


def output_of(script, folder):
    script = RUN + textwrap.dedent(script)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_another_dali_is_named_and_the_library_stays_unloaded(tmp_path):
    script = """
        import nvidia.dali
        nvidia.dali.__version__ = "9.9.9"
        import dali_norm as dn
        assert "libdali_norm" not in open("/proc/self/maps").read()
        assert run(backend="python") == [-1, 1]
        try:
            run()
        except dn.PluginUnavailableError as error:
            print(error)
    """
    message = output_of(script, tmp_path)
    assert all(word in message for word in (nvidia.dali.__version__, "9.9.9", "pip install"))


def test_a_copy_that_is_already_loaded_is_used(tmp_path):
    shutil.copy(dn.plugin_path(), tmp_path / "second.so")
    script = """
        from nvidia.dali import plugin_manager
        plugin_manager.load_library("./second.so")
        import dali_norm as dn
        print(run())
    """
    assert output_of(script, tmp_path).strip() == "[-1.0, 1.0]"


def test_dynamic_mode(device, tmp_path):
    script = f"""
        import numpy as np
        import dali_norm as dn
        import nvidia.dali.experimental.dynamic as ndd

        rng = np.random.default_rng(0)
        images = [rng.integers(0, 255, shape, dtype="uint8") for shape in [(5, 6, 3), (7, 4, 3)]]
        batch = ndd.batch(images, layout="HWC", device="{device}")

        def compare(name, results, expected):
            assert results.device.device_type == "{device}"
            for result, wanted in zip(results.cpu().tensors, expected, strict=True):
                result = np.asarray(result)
                error = dn.reference.absolute_error(result, wanted)
                assert (error <= dn.reference.allowed_error(wanted, result.dtype)).all(), name
            print(name)

        for name in "normalize", "min_max", "instance_norm", "batch_norm", "lrn", "mean":
            expected = getattr(dn.reference, name)(images, layout="HWC")
            compare(name, getattr(dn, name)(batch), expected)
        expected = dn.reference.percentile(images, q=(1, 50, 99.8), axes=(0, 1))
        for pair in zip(dn.percentile(batch, q=(1, 50, 99.8), axes=(0, 1)), expected, strict=True):
            compare("percentiles", *pair)
        compare("median", dn.percentile(batch, q=50), dn.reference.percentile(images, q=50))
        sizes = np.int32([[3, 9], [8, 2]])
        expected = dn.reference.resample(images, layout="HWC", size=dn.reference.PerSample(sizes))
        compare("resample", dn.resample(batch, size=ndd.batch(list(sizes))), expected)
        tops = np.int32([2, 1])
        expected = dn.reference.normalize([x[top:, 1:] for x, top in zip(images, tops)])
        compare("list", dn.normalize(batch, roi_start=[ndd.batch(list(tops)), 1, 0]), expected)
        mean, stddev = dn.moments(batch, axis_names="HW")
        fused = dict(roi_start=[1, 0, 0], mirror=True, output_layout="CHW", scale=[1, 2, 3])
        results = dn.normalize(batch, mean=mean, stddev=stddev, dtype=ndd.float16, **fused)
        own = map(dn.reference.PerSample, dn.reference.moments(images, axes=(0, 1)))
        own = dict(zip(("mean", "stddev"), own))
        expected = dn.reference.normalize(images, layout="HWC", **own, **fused)
        compare(results.layout, results, expected)
    """
    assert output_of(script, tmp_path).split()[-3:] == ["resample", "list", "CHW"]


def test_dynamic_mode_with_new_constants_keeps_its_memory_and_warns_once(device, tmp_path):
    script = f"""
        import os
        import resource
        import numpy as np
        import dali_norm as dn
        import nvidia.dali.experimental.dynamic as ndd

        os.dup2(1, 2)
        batch = ndd.batch([np.tile(np.uint8([1, 3]), (100_000, 1))], device="{device}")

        def megabytes_after(steps):
            for step in steps:
                mean = (step + 1) / 1000
                y = dn.normalize(batch, mean=mean, stddev=0.5)
                assert np.allclose(np.asarray(y.cpu().tensors[0])[0], (np.array([1, 3]) - mean) * 2)
                y = dn.min_max(batch, high=step)
                assert np.allclose(np.asarray(y.cpu().tensors[0])[0], [0, step])
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        before = megabytes_after(range(50))
        print(megabytes_after(range(50, 300)) - before)
    """
    said = output_of(script, tmp_path)
    assert said.count("0-1 scale") == 1
    assert float(said.split()[-1]) < 50  # of 400 MB in outputs


def test_numba_works_where_nothing_can_be_written(tmp_path):
    script = """
        import os
        import sys

        def refuse_writing(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes or event == "os.mkdir":
                raise PermissionError(13, "Permission denied")

        sys.addaudithook(refuse_writing)
        import numpy as np
        import dali_norm as dn
        from nvidia.dali import Pipeline, types

        with Pipeline(1, 1, None) as pipeline:
            backend = dn.NumbaBackend(types.FLOAT, "")
            pipeline.set_outputs(dn.percentile(np.float32([1, 4]), q=50, backend=backend))
        print(np.array(pipeline.run()[0][0]))
    """
    assert output_of(script, tmp_path).strip() == "[2.5]"


def test_dynamic_mode_imported_first_is_explained(tmp_path):
    script = """
        import numpy as np
        import nvidia.dali.experimental.dynamic as ndd
        import dali_norm as dn
        try:
            dn.normalize(ndd.batch([np.float32([1, 3])]))
        except RuntimeError as error:
            print(error)
    """
    assert "dali_norm must be imported before" in output_of(script, tmp_path)
