"""A program's requests for extended keys, which tell Shift+Enter from Enter."""

from dataclasses import dataclass, field

_MAX_DEPTH = 16
_KNOWN_FLAGS = 0b11111


@dataclass
class Keyboard:
    stacks: tuple[list[int], list[int]] = field(default_factory=lambda: ([0], [0]))
    """The flags of kitty's keyboard protocol, for the main screen and for the alternate one."""
    modify_other_keys: int = 0
    """The level of xterm's older protocol, which both screens share."""

    def obey(self, request: str, numbers: list[int], *, alternate: bool) -> None:
        """Apply a sequence, given as its marker and final character, if it is about keys."""
        stack = self.stacks[alternate]
        first, second = [*numbers, 0][:2]
        flags = first & _KNOWN_FLAGS
        match request:
            case ">u":
                stack.append(flags)
                del stack[1:-_MAX_DEPTH]
            case "<u":
                stack[:] = stack[: -(first or 1)] or [0]
            case "=u":
                stack[-1] = {2: stack[-1] | flags, 3: stack[-1] & ~flags}.get(second, flags)
            case ">m" if first == 4 or numbers == [0]:
                self.modify_other_keys = min(second, 2)
            case ">n" if first == 4:
                self.modify_other_keys = 0
