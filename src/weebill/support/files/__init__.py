"""Reads and writes files. An input is never replaced, nor a file of the user's whose name weebill would choose."""

# ruff: noqa: F401
from .folders import Folder, GrowingFolder
from .jobs import (
    current_job,
    is_same_file,
    job,
    note_inputs,
    plan_outputs,
    remembers_inputs,
    with_inputs,
)
from .reading import files_under, is_beside, read_file, read_text
from .writing import Contents, cache_folder, new_file, write_atomically
