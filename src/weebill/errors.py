"""The exceptions that a user can cause."""


class Error(Exception):
    """A fault in a model, a file, an input or an option. The message names the cause."""


class UnsupportedError(Error):
    """A valid operator, or a form of one, that weebill cannot run."""


class LimitError(Error):
    """A model or a file asks for more than the stated limits allow. No reader works around it."""
