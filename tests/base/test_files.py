import pytest

from reconmil_core.base.errors import OutputError
from reconmil_core.base.files import atomic_path, claim_folder, write_atomically


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.csv"
    write_atomically(path, "old")
    with pytest.raises(OutputError, match=r"result\.csv.*No space"), atomic_path(path) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left on device")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_a_folder_has_one_writer_who_clears_only_our_leftovers(tmp_path):
    ours, theirs = tmp_path / ".0123456789abcdef.partial", tmp_path / ".notes.partial"
    ours.touch()
    theirs.touch()
    with claim_folder(tmp_path):
        assert (ours.exists(), theirs.exists()) == (False, True)
        with pytest.raises(OutputError, match="another job"), claim_folder(tmp_path):
            pass
    with claim_folder(tmp_path):
        pass
