import pytest

from weebill.support.errors import Error
from weebill.support.files import write_atomically


def test_replaces_the_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "a model.wb"
    write_atomically(path, b"old")
    with path.open("rb") as reader:
        write_atomically(path, b"new")
        assert reader.read() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "cause"), [("missing/m.wb", "No such file"), (".", "Is a directory")])
def test_names_the_cause_of_a_failure(tmp_path, name, cause):
    with pytest.raises(Error, match=f"cannot write .*{cause}"):
        write_atomically(tmp_path / name, b"data")
    assert not list(tmp_path.iterdir())
