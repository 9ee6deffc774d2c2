"""The key `mcp`, from each place that can set it."""

import pytest

from smoke.rig.coding.lanes import ToolLanes
from smoke.rig.processes import until

FLEET = """
apiVersion: cotal/v1
kind: Fleet
defaults: {connector: claude, mcp: false}
agents:
  plain: {command: sleep 600}
  without: {}
  with: {mcp: true}
"""


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_a_fleet_file_and_a_lane_can_each_turn_the_server_off(tool):
    def has_server(name):
        (start,) = until(lambda: tool.starts(name))
        return any(word.startswith("--mcp-config") for word in start["arguments"])

    tool.site.flag("fleet.yaml").write_text(FLEET)
    tool.site.cotal("apply", "-f", "fleet.yaml")
    ToolLanes(tool).give("lane", "HOLD", "--no-mcp")
    assert [has_server(name) for name in ("with", "without", "lane")] == [True, False, False]
    assert "needs `connector`" in tool.site.cotal("spawn", "x", "--no-mcp", "cat", code=2).stderr
