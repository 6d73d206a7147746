"""Labelled sets, and the figures of each task. It works on plain arrays, and runs no model."""
