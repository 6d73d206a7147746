"""The names of the light package, weebill-runtime, so that a board's program also runs with the full package.

If the light package is installed too, Python finds its folder before this module.
"""

from weebill import Error, Model, Session, Stream, devices

__all__ = ["Error", "Model", "Session", "Stream", "devices"]
