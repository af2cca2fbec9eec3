"""Runs a recipe on images that are at hand, in a pipeline that is kept from call to call."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from nvidia.dali import Pipeline, fn, types
from PIL import Image

from dali_norm import _dali
from dali_norm._formats import UnusableFileError, reading
from dali_norm._formats.items import as_array, as_file
from dali_norm._formats.jpeg import plain_pixels

from ..devices import default_threads, device_id_for
from ..inputs.specs import source_specs
from ..inputs.step import as_bytes, decoder_of
from ..sources.fields import IMAGE
from ..sources.kinds import IMAGES
from ..sources.samples import Samples
from ..sources.scan import examine, usable
from ..stages.decoders import Decode, on_device
from ..stages.refusals import reason_in
from ..stages.stage import DataSpec, Encoded, Stage
from . import lifetime
from .graph import build
from .plan import make_plan
from .run import to_tensor

_LEAST_BATCH, _MOST_KEPT = 32, 4
_QUESTION = IMAGES.view, IMAGES.max_pixels, ()


class _File(NamedTuple):
    content: bytes
    dali_decodes: bool
    is_deep: bool


def _picture(value: Any) -> np.ndarray | _File:
    """Plain RGB pixels, or else a file."""
    if isinstance(value, Image.Image) and value.mode == "RGB":
        value = np.asarray(value)
    pixels = as_array(value, IMAGES.view) if hasattr(value, "shape") else np.empty(0)
    if pixels.size and pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
        return np.ascontiguousarray(pixels)
    file = as_file(value, IMAGES.view)
    if 0 < (plain_pixels(file) or 0) <= IMAGES.max_pixels:
        return _File(file, True, False)
    # Python's decoders get only what a worker process has survived.
    info = reading.plain_info(file, *_QUESTION[:2]) or usable(examine([file], _QUESTION)[0][0])
    return _File(file, info.dali_decodes, info.dtype == "uint16")


def _picture_feeds(
    images: Sequence[Any], decoder: Decode, spec: DataSpec
) -> tuple[DataSpec, dict[str, Any]]:
    found = []
    for number, value in enumerate(images):
        try:
            found.append(_picture(value))
        except (UnusableFileError, OSError, TypeError) as error:
            raise ValueError(f"Image {number} is unusable: {error}.") from error
    is_deep = any(isinstance(own, _File) and own.is_deep for own in found)
    spec = replace(spec, encoded=Encoded(types.UINT16 if is_deep else types.UINT8))
    dtype, no_file = decoder.output(spec).numpy_dtype, np.empty(0, np.uint8)
    files, pixels = [no_file] * len(found), [np.empty((0, 0, 3), dtype)] * len(found)
    for number, own in enumerate(found):
        if not isinstance(own, _File):
            pixels[number] = own if dtype == np.uint8 else own * np.uint16(257)
        elif own.dali_decodes:
            files[number] = np.frombuffer(own.content, np.uint8)
        else:
            with reading.opened(own.content, IMAGES.max_pixels) as format:
                pixels[number] = np.ascontiguousarray(decoder.values_of(format, spec))
    flags = np.array([own.size > 0 for own in files])
    return spec, {"files": files} | ({} if flags.all() else {"pixels": pixels, "flags": flags})


class Calls:
    """One recipe's pipelines, by what they were built for."""

    def __init__(self) -> None:
        self._pipelines: dict[object, Pipeline] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Calls, ()

    def _new(
        self, stages: Sequence[Stage], spec: DataSpec, size: int, seed: int, has_pixels: bool
    ) -> Pipeline:
        plan, gpu = make_plan(stages[1:], {IMAGE: spec}), device_id_for(spec.device)
        pipeline = Pipeline(size, default_threads(), gpu, seed, prefetch_queue_depth=1)
        lifetime.tie(pipeline, self)
        with pipeline:
            x, groups, decoder = fn.external_source(name="files"), plan.groups, decoder_of(stages)
            if decoder and has_pixels:
                flags, groups = fn.external_source(name="flags"), groups[1:]
                pixels = _dali.split(fn.external_source(name="pixels", layout="HWC"), flags)[1]
                decoded = decoder.by_dali(_dali.split(x, flags)[0], spec)
                x = _dali.merge(decoded, on_device(pixels, spec), flags)
            pipeline.set_outputs(*build(groups, {IMAGE: x}).of_field(IMAGE))
        return pipeline

    def run(
        self, stages: Sequence[Stage], kind: str, images: Sequence[Any], spec: DataSpec, seed: int
    ) -> list[Any]:
        """A tensor for each view. `spec` has the device and the backend."""
        import torch

        if isinstance(decoder := decoder_of(stages), Decode):
            spec, feeds = _picture_feeds(images, decoder, spec)
        else:
            source = Samples([[own] for own in images], kind=kind, strict=True)
            spec = source_specs(source, stages, spec.device, spec.backend)[IMAGE]
            spec = replace(spec, encoded=spec.encoded._replace(needs_numpy=True))
            feeds = {"files": as_bytes(source.stored(IMAGE, row) for row in range(len(source)))}
        size, gpu = (
            max(1 << (len(images) - 1).bit_length(), _LEAST_BATCH),
            device_id_for(spec.device),
        )
        form = spec, size, seed, "pixels" in feeds
        key = form, gpu, os.getpid()
        with self._lock:
            # It is put back only after a run, since one that has failed is of no more use.
            pipeline = self._pipelines.pop(key, None) or self._new(stages, *form)
            try:
                for name, values in feeds.items():
                    pipeline.feed_input(name, values)
                outputs = pipeline.run(None if gpu is None else torch.cuda.current_stream(gpu))
            except BaseException as error:
                lifetime.shut_down(pipeline)
                if isinstance(error, Exception):
                    _explain(error, feeds["files"] if isinstance(decoder, Decode) else [])
                raise
            self._pipelines[key] = pipeline
            if len(self._pipelines) > _MOST_KEPT:
                lifetime.shut_down(self._pipelines.pop(next(iter(self._pipelines))))
        return list(map(to_tensor, outputs))


def _explain(error: Exception, files: Sequence[np.ndarray]) -> None:
    if reason := reason_in(error):
        raise ValueError(reason) from None
    for number, file in enumerate(files):
        answer = examine([file.tobytes()], _QUESTION)[0][0] if file.size else None
        if isinstance(answer, UnusableFileError):
            raise ValueError(f"Image {number} is unusable: {answer}.") from None
