"""Builds the runtime for other machines, and runs models there."""
