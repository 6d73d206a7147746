"""weebill-runtime: runs the .wb files that weebill compiles."""

from .native.gpus import devices
from .native.model import Model
from .session import Session
from .stream import Stream
from .support.errors import Error

__all__ = ["Error", "Model", "Session", "Stream", "devices"]
