"""Stages that are one operator of the plugin."""

import numpy as np
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from dali_norm._formulas.table import converted
from dali_norm.backends.library import require_plugin

from .stage import DataSpec, Samples, Stage


class CompiledStage(Stage):
    """The other backends have no such operator, and run the stage's reference."""

    def _by_plugin(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        raise NotImplementedError

    def runs_its_reference(self, spec: DataSpec) -> bool:
        return spec.backend != "plugin"

    def apply(self, x: DataNode, spec: DataSpec, **drawn: DataNode) -> DataNode:
        output = self.output(spec)
        if spec.backend == "plugin":
            require_plugin()
            return self._by_plugin(x, spec, **drawn)

        def run(samples: Samples, *values: Samples) -> Samples:
            results = self.reference(samples, spec, **dict(zip(drawn, values, strict=True)))
            return [converted(np.asarray(y), output.numpy_dtype) for y in results]

        return fn.python_function(
            x, *drawn.values(), function=run, batch_processing=True, output_layouts=output.layout
        )


class PerSampleStage(CompiledStage):
    """It takes some uniform `draws`, and can run on any part of a batch."""

    def _true(self, x: np.ndarray, spec: DataSpec, draws: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def reference(self, samples: Samples, spec: DataSpec, **drawn: Samples) -> Samples:
        return [self._true(x, spec, own) for x, own in zip(samples, drawn["draws"], strict=True)]
