"""The C runtime as Python sees it."""
