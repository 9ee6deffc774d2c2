"""What `cotal.files` gives to programs that were written against a release."""

from cotal import files


def test_the_draft_is_a_path_that_goes_with_its_file(tmp_path):
    path = tmp_path / "key"
    assert files.draft_of(path) == tmp_path / ".key.new"

    files.draft_of(path).touch()
    files.remove(path)
    assert not files.draft_of(path).exists()
