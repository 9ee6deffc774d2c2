"""The real tools in an agent's terminal: extended keys, and starting with nobody to answer."""

from smoke.rig.processes import until
from smoke.rig.terminal import Terminal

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
