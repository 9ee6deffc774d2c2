"""Decoding requests, and answering callers that pin an older shape."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cotal import commands, revisions, schema
from cotal.errors import CotalError
from cotal.models.agents import Agent
from cotal.models.messages import Agents
from cotal_manager.service import wire

words = st.sampled_from(
    ["name", "names", "launch", "command", "cwd", "env", "all", "a", "/", "\0", "\ud800"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)
launches = st.fixed_dictionaries(
    {"command": st.lists(words, max_size=2) | values, "cwd": st.just("/") | values},
    optional={
        "env": values,
        "publish": st.lists(st.text("a.*>$ \n", max_size=5)),
        "graceMs": values,
    },
)
documents = values | st.fixed_dictionaries(
    {"name": st.just("a") | values}, optional={"launch": launches}
)


@settings(max_examples=600)
@given(
    st.just(commands.SPAWN) | st.sampled_from(commands.ALL),
    st.binary(max_size=20) | documents.map(lambda document: json.dumps(document).encode()),
)
def test_any_request_decodes_to_what_its_schema_allows_or_is_invalid_input(command, data):
    try:
        request = wire.decode(command, data)
    except CotalError as error:
        assert error.exit_code == 2 and error.message.isprintable()
        return
    assert wire.decode(command, request.encode()) == request
    published = revisions.load_schema(revisions.load(revisions.newest())[command.name]["input"])
    assert schema.misfit(request.document(), published) is None


def test_a_reply_that_cannot_be_cut_to_fit_is_a_mismatch_naming_both_digests(monkeypatch):
    older = {"type": "object", "properties": {"state": {"enum": ["running"]}}}
    monkeypatch.setattr(wire, "_schema", lambda digest: older)
    assert (
        wire.encode("hold", Agent(name="a", state="running"), "sha256:old")
        == b'{"state":"running"}'
    )
    with pytest.raises(CotalError) as caught:
        wire.encode("hold", Agent(name="a", state="backoff"), "sha256:old")
    assert caught.value.code == "contract-mismatch"
    assert "sha256:old" in caught.value.message
    assert revisions.output_digest("hold") in caught.value.message


def test_an_earlier_caller_is_told_of_no_success_that_a_server_has_yet_to_confirm():
    earlier = revisions.load(2)["stop"]["output"]
    assert wire.encode("stop", Agents(agents=[]), earlier) == b'{"agents":[]}'
    with pytest.raises(CotalError, match="unconfirmed on b"):
        wire.encode("stop", Agents(agents=[], unconfirmed_servers=["b"]), earlier)
