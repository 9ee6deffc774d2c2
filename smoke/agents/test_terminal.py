"""The real tools in an agent's terminal: extended keys, and starting with nobody to answer."""

import time

import pytest

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import READY
from smoke.rig.processes import frozen, until
from smoke.rig.terminal import Terminal
from smoke.rig.tmux import Tmux

SHIFT_ENTER = "\x1b[13;2u"


def test_shift_enter_in_attach_adds_a_line_and_plain_keys_still_work(tool):
    tool.start_by_hand("a")
    user = Terminal.cotal(tool.site, "attach", "a")
    until(lambda: user.text() and user.extended_keys()[0], "the viewer is asked for kitty's keys")
    for keys, shown in (("first", "first"), (SHIFT_ENTER + "second", "second")):
        user.press(keys)
        tool.sees("a", shown)
    tool.site.cotal("input", "a", " line")
    tool.sees("a", "End of turn 1.")
    assert tool.model.conversations() == [["first\nsecond line"]]

    tool.press("a", "discarded")
    tool.sees("a", "discarded")
    tool.press("a", "\x03")
    until(lambda: "discarded" not in tool.site.screen("a"))
    user.press("\x1b[93;5u")
    assert user.exit_code() == 0 and user.extended_keys() == (0, 0)


def test_shift_enter_works_in_tmux_which_lacks_kittys_keys(tool):
    tool.spawn("a", "--trust-folder")
    tool.site.cotal("wait", "a", "--until", "idle", "--timeout", "60")
    user = Tmux(tool.site, "a")
    user.sees(READY[tool.name])
    for keys in (["first"], ["S-Enter", "second"]):
        user.run("send-keys", *keys)
        user.sees(keys[-1])
    tool.site.cotal("input", "a", " line")
    tool.sees("a", "End of turn 1.")
    assert tool.model.conversations() == [["first\nsecond line"]]


@pytest.mark.parametrize("silent_s", [2.5, 6], ids=["late", "never"])
def test_a_tool_that_starts_while_the_manager_is_silent_loses_nothing(tool, silent_s):
    site, gate = tool.site, tool.site.flag("gate")
    wrapper = site.folder / "bin" / tool.name
    wait = f"until [ -e {gate} ]; do sleep 0.05; done\n"
    wrapper.write_text(wrapper.read_text().replace("exec ", wait + "exec ", 1))
    tool.spawn("a", "--trust-folder")
    with frozen(site.manager.pid):
        gate.touch()
        until(lambda: "\x1b[?u" in site.output("a"), "the tool asks", PATIENCE_S)
        time.sleep(silent_s)  # This is the fault, and no wait for anything.
    site.cotal("wait", "a", "--until", "idle", "--timeout", "60")
    user = Terminal.cotal(site, "attach", "a")
    until(lambda: user.text() and user.extended_keys() != (0, 0), "extended keys are on")
    tool.paste("a", "hello")
    tool.model.await_prompt("hello")
    assert tool.model.conversations() == [["hello"]]
