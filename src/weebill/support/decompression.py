"""Opens compressed data, of which a small file can hold more than fits in memory."""

import tokenize
import zipfile
import zlib
from pathlib import Path

from weebill.support.errors import LimitError
from weebill.support.limits import Budget

# What reading a damaged .npy or .npz file raises. RuntimeError is for a member that is encrypted or oddly compressed.
NUMPY_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)

_ELEMENT_BYTES = 4


def check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """No member gives more bytes than it declares."""
    budget = Budget()
    budget.earn(path, path.stat().st_size // _ELEMENT_BYTES)
    try:
        budget.spend(sum(member.file_size for member in archive.infolist()) // _ELEMENT_BYTES)
    except LimitError as error:
        raise LimitError(f"{path}: {error}; save it without compression") from error
