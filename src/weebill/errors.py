"""The exceptions that a user can cause."""


class Error(Exception):
    """A fault in a model, a file, an input or an option. The message names the cause."""


class UnsupportedError(Error):
    """A valid operator, or a form of one, that weebill cannot run."""
