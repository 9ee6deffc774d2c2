"""`python -m smoke.bench.emulators`: our emulator and the libraries that could replace it.

It prints how often each shows the same text as xterm.js, and its speed. The libraries are no
dependencies of the project, so first run `pip install pyghostty pyavt`.
"""

import statistics
import time

import avt
import pyghostty

from cotal_terminal import painter
from cotal_terminal.emulator import Emulator
from cotal_terminal.scrollback import MAX_ROWS
from smoke.rig import xterm
from smoke.rig.coding import recordings
from smoke.rig.coding.tool import NAMES
from smoke.rig.xterm import streams

ROUNDS = 5


def with_cotal(rows, columns, data):
    emulator = Emulator(rows, columns)
    emulator.feed(data)
    return painter.lines(emulator.grid)


def with_pyghostty(rows, columns, data):
    with pyghostty.Terminal(columns, rows, MAX_ROWS) as terminal:
        terminal.feed(data)
        return (terminal.text().split("\n") + [""] * rows)[:rows]


def with_pyavt(rows, columns, data):
    terminal = avt.Vt(columns, rows, MAX_ROWS)
    terminal.feed_str(data.decode())
    return [line.text for line in terminal.view()]


EMULATORS = {"cotal": with_cotal, "pyghostty": with_pyghostty, "pyavt": with_pyavt}


def moments(name):
    """Yield a recording's output up to each of its markers, until the size changes."""
    output = b""
    for kind, data in recordings.events(name):
        if kind == "output":
            output += data
        elif output:
            yield output
        if kind == "resize":
            return


def agreement(size, outputs):
    rendered = xterm.render([(size, [data]) for data in outputs])
    for render in EMULATORS.values():
        same = sum(
            [line.rstrip(" ") for line in render(*size, data)] == screen["lines"]
            for data, [screen] in zip(outputs, rendered, strict=True)
        )
        yield f"{same} of {len(outputs)}"


def speeds(data):
    times = {name: [] for name in EMULATORS}
    for _ in range(ROUNDS):
        for name, render in EMULATORS.items():
            began = time.process_time()
            render(24, 80, data)
            times[name].append(time.process_time() - began)
    medians = {name: statistics.median(each) for name, each in times.items()}
    for median in medians.values():
        yield f"{len(data) / median / 1e6:.3g} MB/s ({medians['cotal'] / median:.3g})"


def main():
    recorded = [output for name in NAMES for output in moments(name)]
    generated = [b"".join(streams.generated(seed)) for seed in range(500)]
    log = "".join(f"\x1b[3{n % 7}m{n}\x1b[m compiling src/module{n}.c\r\n" for n in range(20_000))
    table = {
        "": EMULATORS,
        "---": ["---"] * len(EMULATORS),
        "Hard cases": agreement(streams.SIZE, [case.encode() for case in streams.CASES.values()]),
        "Generated streams": agreement(streams.SIZE, generated),
        "Screens of the coding tools": agreement((recordings.ROWS, recordings.COLUMNS), recorded),
        "Speed on the tools' output": speeds(b"".join(map(recordings.output, NAMES)) * 5),
        "Speed on a coloured log": speeds(log.encode()),
    }
    for title, cells in table.items():
        print("|", " | ".join([title, *cells]), "|")


if __name__ == "__main__":
    main()
