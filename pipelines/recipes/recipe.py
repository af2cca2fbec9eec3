"""A pipeline's one definition, which serves both running and checking."""

from collections.abc import Iterable, Iterator
from typing import Any

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import do_not_convert

from dali_norm import _dali

from ..arguments import integer
from ..converting.conversion import Origin
from ..devices import choose_device, require_device
from ..sources.fields import IMAGE
from ..sources.folder import Data, as_source
from ..sources.kinds import IMAGES
from ..stages.array_decoders import DecodeArray
from ..stages.composing import Views, flattened
from ..stages.decoders import Decoding, Read
from ..stages.refusals import refused_unless
from ..stages.stage import DataSpec, Encoded, Stage
from ..terminal import described
from .calling import Calls
from .graph import build
from .plan import make_plan, plan_for
from .run import Run, to_arrays


def _files_only(encoded: DataNode) -> DataNode:
    """DALI seldom knows a node's rank before it runs, so the graph asks too."""
    reason = "Recipe.apply is given decoded data; expected the bytes of files, as a reader gives."
    if not isinstance(encoded, DataNode):
        raise TypeError(f"`encoded` is {described(encoded)}; expected a DataNode of files' bytes.")
    is_decoded = "decoders" in _dali.operator_of(encoded)
    if encoded.device == "gpu" or encoded.ndim not in (None, 1) or is_decoded:
        raise ValueError(reason)
    shape = encoded.shape()
    return fn.reshape(encoded, shape=refused_unless(shape.shape()[0] == 1, shape, reason))


class Recipe:
    """Stages to run in order. `Read` is put first, unless it is there already.

    Attributes:
        origin: The transforms that `convert` made it from, for `check` to run.
    """

    origin: Origin | None = None

    def __init__(self, *stages: Stage) -> None:
        for stage in stages:
            if not isinstance(stage, Stage):
                raise TypeError(
                    f"A recipe was given {described(stage)}; expected an instance of Stage."
                )
        stages = tuple(flattened(stages))
        self.stages = stages if stages and isinstance(stages[0], Read) else (Read(), *stages)
        self._calls = Calls()

    def __eq__(self, other: object) -> bool:
        return self.stages == other.stages if isinstance(other, Recipe) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(map(type, self.stages)))

    def __repr__(self) -> str:
        return f"Recipe({', '.join(map(repr, self.stages[self.stages[0] == Read() :]))})"

    @property
    def kind(self) -> str:
        """The kind of `Folder` that it reads."""
        return next((s.reads for s in self.stages if isinstance(s, Decoding)), IMAGES).name

    @do_not_convert
    def apply(
        self,
        encoded: DataNode,
        *,
        device: str = "cpu",
        backend: str = "plugin",
        stored_dtype: types.DALIDataType | None = None,
        stored_rank: int = 3,
        needs_numpy: bool = False,
    ) -> DataNode | list[DataNode]:
        """Adds the stages after `Read` to a pipeline of your own, given the files' bytes.

        Files other than 8-bit images need `stored_dtype`, and arrays `stored_rank`. DALI decodes
        all of them, unless `needs_numpy` is true. `Views` give a list.
        """
        require_device(device, backend)
        if stored_dtype is None and any(isinstance(s, DecodeArray) for s in self.stages):
            raise ValueError(
                "Recipe.apply cannot see the arrays' type; expected it, as in "
                "stored_dtype=types.FLOAT."
            )
        if isinstance(next(iter(self.stages[1:]), None), Decoding):
            encoded = _files_only(encoded)
        dtype = types.UINT8 if stored_dtype is None else stored_dtype
        files = Encoded(dtype, stored_rank, needs_numpy, has_nan=dtype == types.FLOAT)
        spec = DataSpec(device=device, backend=backend, encoded=files)
        plan = make_plan(self.stages[1:], {IMAGE: spec})
        graph = build(plan.groups, {IMAGE: encoded})
        return graph.of_field(IMAGE) if graph.views else graph.outputs[IMAGE]

    def __call__(
        self,
        images: Iterable[Any],
        *,
        device: str | None = None,
        backend: str = "plugin",
        seed: int = 0,
    ) -> Any:
        """One PyTorch tensor, or one a view, from files' bytes, paths, Pillow images or arrays.

        The pipeline is kept, so later calls are fast, and its draws go on from call to call.
        """
        is_one = isinstance(images, str | bytes) or getattr(images, "ndim", 4) < 4
        if is_one or not isinstance(images, Iterable) or not (listed := list(images)):
            raise TypeError(f"`images` is {described(images)}; expected a list of one or more.")
        spec = DataSpec(device=choose_device(device, backend), backend=backend)
        views = self._calls.run(self.stages, self.kind, listed, spec, integer("seed", seed, 0))
        return views if isinstance(self.stages[-1], Views) else views[0]

    def run(
        self,
        data: Data,
        *,
        batch_size: int | None = None,
        device: str | None = None,
        backend: str = "plugin",
        seed: int = 0,
    ) -> Iterator[tuple[str, Any]]:
        """Yields each file's path and its output, in order: a NumPy array, or a list of views."""
        device, source = choose_device(device, backend), as_source(data, self.kind)
        plan = plan_for(source, self.stages, device, backend)
        for files, (_, outputs) in Run(plan, source, batch_size=batch_size, seed=seed):
            for file, *views in zip(files, *map(to_arrays, outputs), strict=True):
                yield file, views if plan.has_views else views[0]
