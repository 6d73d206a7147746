"""Readers of model files. Each gives a Graph."""

import importlib
import pkgutil

DEFAULT_NETWORK = "main"  # the name of a model that gives none


def register_operators(package: str) -> None:
    """Imports each module of a reader, since a family of operators registers itself."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
