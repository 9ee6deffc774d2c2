"""A terminal emulator with no I/O, for the manager and the CLI. Start with `emulator`.

`escapes` splits output into tokens. An `Emulator` applies each to its `Grid`, whose `Row`s end up
in a `Scrollback`, and takes its answers to queries from `answers`. `painter` turns that state back
into text, or into output that reproduces it on another terminal.

The tests compare it with xterm.js. It is our own because no library both passes that comparison and
installs wherever the other dependencies do; docs/performance.md has the measurements.
"""
