"""`cotal contract`, which needs no manager."""

import json

import pytest

from cotal import revisions


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_digest_of_a_shown_schema_is_the_shown_digest(cotal, tmp_path, encoding):
    shown = json.loads(cotal("contract", "show", "status", "--json")[1])
    assert (shown["revision"], shown["command"]) == (revisions.newest(), "status")
    saved = json.dumps(shown["outputSchema"], indent=4).replace("\n", "\r\n")
    (tmp_path / "schema.json").write_bytes(saved.encode(encoding))
    assert cotal("contract", "digest", "schema.json") == (0, shown["outputDigest"] + "\n", "")


@pytest.mark.parametrize(
    "saved",
    ['{"a": 1,}', '{"a": 1, "a": 2}', '{"a": NaN}', '{"a": 1e999}', "[]", "", '{"a":' * 50_000],
    ids=lambda saved: saved[:16],
)
def test_a_file_that_has_no_digest_is_invalid_input(cotal, tmp_path, saved):
    (tmp_path / "schema.json").write_text(saved)
    code, out, err = cotal("contract", "digest", "schema.json")
    assert (code, out, err.startswith("error: schema.json: ")) == (2, "", True)
