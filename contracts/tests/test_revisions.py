import hashlib
import json

from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from cotal import revisions, schema
from cotal.models.base import Wire
from cotal.revisions.__main__ import of_models


def test_the_models_match_the_newest_revision():
    assert of_models() == revisions.load(revisions.newest()), "a shape changed: run `make revision`"


def test_every_revision_has_its_schemas_and_each_is_stored_under_its_digest():
    every = [revisions.load(number) for number in range(1, revisions.newest() + 1)]
    named = {digest for revision in every for pair in revision.values() for digest in pair.values()}
    assert set((revisions.FOLDER / "schemas").iterdir()) == set(map(revisions.schema_file, named))
    assert {schema.digest(revisions.load_schema(digest)) for digest in named} == named
    assert all(revision.keys() <= every[-1].keys() for revision in every), "a command was dropped"


def test_a_schema_holds_the_shape_alone():
    class Inner(Wire):
        """Prose."""

        title: str = Field("a default", description="More prose.")

    class Outer(Wire):
        maybe_inner: Inner | None = None

    closed = {"type": "object", "additionalProperties": False}
    inner = closed | {"properties": {"title": {"type": "string"}}}
    assert schema.canonical(Outer) == closed | {"properties": {"maybeInner": inner}}


def test_a_digest_follows_its_definition():
    root = hashlib.sha256('{"const":"é","minimum":1,"type":"string"}'.encode()).hexdigest()
    whole = hashlib.sha256(b'{"members":[],"root":"sha256:%s","v":1}' % root.encode()).hexdigest()
    assert schema.digest({"type": "string", "minimum": 1.0, "const": "é"}) == f"sha256:{whole}"


schemas = st.dictionaries(
    st.text(max_size=4),
    st.recursive(
        st.none() | st.integers(-1000, 1000) | st.text(max_size=4),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
        ),
        max_leaves=6,
    ),
    max_size=4,
)


@given(schemas, schemas)
def test_a_digest_depends_on_the_value_and_not_on_its_spelling(one, other):
    respelled = json.loads(
        json.dumps(one, indent=3),
        object_pairs_hook=lambda pairs: dict(pairs[::-1]),
        parse_int=float,
    )
    assert schema.digest(respelled) == schema.digest(one)
    assert (schema.digest(one) == schema.digest(other)) == (one == other)


def test_cutting_down_reaches_into_lists_and_maps():
    item = {"properties": {"kept": {}}}
    older = {"properties": {"list": {"items": item}, "map": {"additionalProperties": item}}}
    newer = {"list": [{"kept": 1, "new": 2}], "map": {"k": {"kept": 3, "new": 4}}, "new": 5}
    assert schema.cut_down(newer, older) == {"list": [{"kept": 1}], "map": {"k": {"kept": 3}}}
