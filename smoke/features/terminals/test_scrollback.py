"""The rows that have scrolled off: in a viewer's own terminal, and in `cotal screen`."""

import base64

import pytest

from cotal.models.terminals import Size
from smoke.rig.processes import frozen, until
from smoke.rig.terminal import Terminal
from smoke.rig.tmux import Tmux

COUNTER = r"""stty -echo; n=0
while read -r count; do
    [ "$count" = erase ] && printf '\033[3J' && count=1
    for _ in $(seq "$count"); do n=$((n + 1)); echo "<$n>$0"; done
done"""


class Counter:
    """An agent that prints as many numbered lines as it is told."""

    def __init__(self, fleet, tail=""):
        self.fleet, self.tail, self.count = fleet, tail, 0
        fleet.spawn("a", ["sh", "-c", "echo up; " + COUNTER, tail], tty=True)
        until(lambda: "up" in fleet.screen("a"))

    def prints(self, count):
        self.fleet.type("a", str(count))
        self.count += count
        until(lambda: self.last in self.fleet.output("a"))

    @property
    def last(self):
        return f"<{self.count}>"

    def lines(self, first=1):
        return [f"<{n}>{self.tail}" for n in range(first, self.count + 1)]


def numbered(text):
    return [word for word in text.split() if word.startswith("<")]


def test_screen_gives_a_bounded_scrollback_that_outlives_the_manager(fleet):
    agent = Counter(fleet, "-" * 40)
    agent.prints(2500)
    before = fleet.cotal("screen", "a", "--scrollback").stdout
    assert before.splitlines() == agent.lines(first=2500 - 23 - 2000 + 1)
    fleet.kill_manager()
    assert fleet.start().cotal("screen", "a", "--scrollback").stdout == before
    assert "scrollback" not in fleet.json("screen", "a")

    # A viewer from before there was scrollback passes no token for it, and gets no rows.
    size = Size(rows=24, columns=80)
    first = fleet.begin(fleet.client.watch("a", size)).result()
    second = fleet.begin(fleet.client.watch("a", size, first.position, first.scrollback)).result()
    assert [b"<2000>" in base64.b64decode(frame.base64) for frame in (first, second)] == [
        False,
        True,
    ]


def test_a_viewer_gets_each_row_once_across_a_restart_of_the_manager(fleet):
    agent = Counter(fleet, "-" * 60)
    agent.prints(600)
    user = Tmux(fleet, "a")
    user.sees(agent.last)
    agent.prints(30)
    user.sees(agent.last)
    fleet.type("a", "0")
    fleet.kill_manager()
    user.sees("waiting")
    fleet.start()
    agent.prints(30)
    user.sees(agent.last)
    assert numbered(user.everything()) == agent.lines()
    assert user.everything().startswith("mine\n") and "waiting" not in user.everything()


@pytest.mark.slow_except(printed=60)
@pytest.mark.parametrize("printed", [4, 60])
def test_a_viewer_gets_each_row_once_however_it_is_resized(fleet, printed):
    agent = Counter(fleet, "-" * 50)
    agent.prints(printed)
    user = Tmux(fleet, "a", rows=30, columns=100)
    user.sees(agent.last)
    for rows, columns in [(40, 100), (12, 100), (12, 30), (35, 90), (20, 40), (24, 80)]:
        user.resize(rows, columns)
        size = {"rows": rows, "columns": columns}
        until(lambda size=size: fleet.call("screen", name="a")["size"] == size)
        agent.prints(1)
        user.sees(agent.last)
        until(lambda: user.screen().rstrip("\n") == fleet.screen("a"))
        # A line that was cut by the top of the screen stays in two parts.
        assert "".join(user.everything().split()) == "mineup" + "".join(agent.lines()), size


@pytest.mark.slow
def test_an_onlooker_of_another_size_gets_the_rows_too(fleet):
    agent = Counter(fleet)
    agent.prints(40)
    onlooker = Tmux(fleet, "a", "--read-only", rows=30, columns=50)
    onlooker.sees(agent.last)
    agent.prints(40)
    onlooker.sees(agent.last)
    assert numbered(onlooker.everything()) == agent.lines()


def test_only_a_viewer_that_was_there_has_its_scrollback_erased_by_the_program(fleet):
    agent = Counter(fleet)
    agent.prints(40)
    there = Terminal.cotal(fleet, "attach", "a", "--read-only", rows=30)
    there.sees(agent.last)
    with frozen(there.process.pid):
        fleet.type("a", "erase")
    there.sees("<41>")
    later = Terminal.cotal(fleet, "attach", "a")
    later.sees("<41>")
    assert (there.received.count(b"\x1b[3J"), later.received.count(b"\x1b[3J")) == (1, 0)
