"""Readers of model files. Each gives a Graph."""

DEFAULT_NETWORK = "main"  # the name of a model that gives none
