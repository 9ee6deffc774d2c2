"""A node that a new cluster has left out. The replies are those of 2.10.27 in that state."""

import contextlib
import json
from pathlib import Path
from types import SimpleNamespace as Stub

import pytest

from cotal_manager.trust.server_check import Fault, ServerCheck

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("node", "size", "fault"),
    [("c", 2, Fault.LEFT_OUT), ("a", 2, None), ("b", 2, None), ("c", 3, None)],
)
async def test_only_the_node_that_a_new_cluster_has_left_out_is_at_fault(node, size, fault):
    async def request(subject, body, headers, timeout_s):
        cluster = {"name": "cotal", "leader": "a", "cluster_size": size}
        if json.loads(body).get("leader_only"):
            cluster["replicas"] = [{"name": "b", "current": True}]
        return Stub(data=json.dumps({"data": {"meta_cluster": cluster}}))

    link = Stub(connect_once=lambda: contextlib.nullcontext(Stub(request=request)))
    server_check = ServerCheck(Stub(to=lambda *_: link), "", node, Path(), 1, nodes=3)
    assert await server_check.examine(0) is fault
