"""How each tool draws its input box and the choices of a question."""

from typing import NamedTuple


class Look(NamedTuple):
    first_line: str
    further_line: str
    placeholder: str
    choices: str


LOOKS = {
    "claude": Look("\u276f\u00a0", "  ", "", " \u276f 1. Yes\n   2. Yes, and always\n   3. No"),
    "codex": Look(
        "\u203a ",
        "  ",
        "\x1b[2mAsk Codex to do anything\x1b[m",
        "\u203a 1. Yes, proceed (y)\n  2. Yes, and don't ask again (p)\n  3. No (esc)",
    ),
    "gemini": Look(
        " > ",
        "   ",
        "  Type your message",
        "│ ● 1. Allow once   │\n│   2. Allow for this session │\n│   3. No (esc) │",
    ),
    "opencode": Look("  ┃  ", "  ┃  ", "", "  ┃   Allow once   Allow always   Reject"),
}
