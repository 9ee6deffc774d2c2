"""The real tools are never handed out where they could reach another host."""

import socket

import pytest

from smoke.agents import installed
from smoke.rig.outcomes import NotMeasured


def test_the_real_tools_are_refused_beside_any_interface_but_loopback(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(NotMeasured, match="nothing but loopback, and here is eth0"):
        installed.programs()
