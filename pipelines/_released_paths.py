"""Keeps the first release's module paths importable: programs and pickles name them."""

import importlib
import sys

_MOVED = {
    "augmenting": "previews.augmenting",
    "checker": "checking.checker",
    "folder": "sources.folder",
    "geometry_stages": "stages",
    "input_stages": "stages.inputs",
    "loader": "loading.loader",
    "measuring": "statistics.measuring",
    "operator_stages": "stages.operators",
    "pictures": "previews.pictures",
    "ready": "recipes.ready",
    "recipe": "recipes.recipe",
    "report": "checking.report",
    "scan": "sources.scan",
    "stage": "stages.stage",
}


def add_to(package: str) -> None:
    for old, new in _MOVED.items():
        module = importlib.import_module(f"{package}.{new}")
        sys.modules[f"{package}.{old}"] = module
        setattr(sys.modules[package], old, module)
