"""The recipe for whatever was given as a pipeline."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..converting.conversion import key_of
from ..converting.table import stages_for
from ..terminal import described
from .ready import READY
from .recipe import Recipe

Transform: TypeAlias = Callable[..., Any]
Pipeline: TypeAlias = Recipe | str | Transform


def convert(*transforms: Transform, views: Iterable[Transform] | None = None) -> Recipe:
    """The recipe that does what torchvision's or timm's transforms do to a Pillow image.

    Args:
        transforms: Done in turn. The last may be mixers, such as timm's `Mixup`.
        views: Each of these then makes one view of the image.

    Raises:
        ValueError: It names all the classes and arguments that cannot be reproduced.

    Example:
        ``convert(timm.data.create_transform(224, is_training=True), timm.data.Mixup())``
    """
    if callable(views) and not isinstance(views, Iterable):
        raise TypeError("`views` is one transform; expected a list, with one for each view.")
    listed = [] if views is None else list(views)
    if not listed and (views is not None or not transforms):
        raise ValueError("convert was given no transform; expected one, or a list as `views`.")
    stages, origin = stages_for(transforms, listed)
    recipe = Recipe(*stages)
    recipe.origin = origin
    return recipe


def _is_transform(value: object) -> bool:
    """A function or a class is more likely one that makes a pipeline."""
    return callable(value) and not (inspect.isroutine(value) or inspect.isclass(value))


def _makes_a_pipeline(value: Any) -> bool:
    """A transform of the user's own takes an image."""
    if not _is_transform(value):
        return callable(value)
    parameters = inspect.signature(value).parameters.values()
    takes_none = all(
        own.default is not own.empty or own.kind == own.VAR_KEYWORD for own in parameters
    )
    return takes_none and not any(map(key_of, type(value).__mro__))


def find_recipe(pipeline: Pipeline) -> Recipe:
    """A recipe as it is, a transform's, a ready one by name, or the one at "module:name"."""
    if isinstance(pipeline, Recipe):
        return pipeline
    if callable(pipeline) and _is_transform(pipeline):
        return convert(pipeline)
    if isinstance(pipeline, str) and ":" in pipeline:
        return find_recipe(_imported(pipeline))
    if not isinstance(pipeline, str) or pipeline.replace("-", "_") not in READY:
        raise ValueError(
            f"`pipeline` is {described(pipeline)}; expected one of {', '.join(READY)}; "
            "module:name; a Recipe; or a transform of torchvision or timm."
        )
    return READY[pipeline.replace("-", "_")]()


def _imported(pipeline: str) -> Recipe | Transform:
    module_name, _, name = pipeline.rpartition(":")
    # A console script, unlike `python -m`, does not look in the current folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(importlib.import_module(module_name), name)
        found = found() if _makes_a_pipeline(found) else found
    except Exception as error:
        raise ValueError(f"Cannot load {pipeline}: {type(error).__name__}: {error}") from error
    if not isinstance(found, Recipe) and not _is_transform(found):
        raise TypeError(
            f"{pipeline} gives a {type(found).__name__}; expected a Recipe or a transform, or a "
            "function that returns one."
        )
    return found
