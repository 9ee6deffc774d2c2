"""HighwayHash-64, the checksum of each record in nats-server's files.

The standard library lacks it. This is slow, but a whole block needs it for only one record.
"""

import struct
from operator import itemgetter

_LANES = struct.Struct("<4Q")
_MASK, _LOW = (1 << 64) - 1, (1 << 32) - 1
_SEED_0 = (0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3)
_SEED_1 = (0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377)
_ORDER = (3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7)
_shuffle = itemgetter(*_ORDER, *(16 + position for position in _ORDER))


def digest(key: bytes, data: bytes) -> bytes:
    state = _State(key)
    whole = len(data) - len(data) % _LANES.size
    for packet in _LANES.iter_unpack(data[:whole]):
        state.absorb(packet)
    if whole < len(data):
        state.absorb_rest(data[whole:])
    for _ in range(4):
        state.absorb(tuple(_swap_halves(state.v0[lane]) for lane in (2, 3, 0, 1)))
    total: int = state.v0[0] + state.v1[0] + state.mul0[0] + state.mul1[0]
    return (total & _MASK).to_bytes(8, "little")


class _State:
    def __init__(self, key: bytes) -> None:
        words = _LANES.unpack(key)
        self.mul0, self.mul1 = list(_SEED_0), list(_SEED_1)
        self.v0 = [seed ^ word for seed, word in zip(_SEED_0, words, strict=True)]
        self.v1 = [seed ^ _swap_halves(word) for seed, word in zip(_SEED_1, words, strict=True)]

    def absorb(self, packet: tuple[int, ...]) -> None:
        v0, v1, mul0, mul1 = self.v0, self.v1, self.mul0, self.mul1
        for lane, word in enumerate(packet):
            v1[lane] = (v1[lane] + mul0[lane] + word) & _MASK
            mul0[lane] ^= (v1[lane] & _LOW) * (v0[lane] >> 32)
            v0[lane] = (v0[lane] + mul1[lane]) & _MASK
            mul1[lane] ^= (v0[lane] & _LOW) * (v1[lane] >> 32)
        self.v0 = _add_shuffled(v0, v1)
        self.v1 = _add_shuffled(v1, self.v0)

    def absorb_rest(self, rest: bytes) -> None:
        size, odd = len(rest), len(rest) % 4
        self.v0 = [(word + (size << 32) + size) & _MASK for word in self.v0]
        self.v1 = [_rotate(word >> 32, size) << 32 | _rotate(word & _LOW, size) for word in self.v1]
        packet = bytearray(rest[: size - odd].ljust(_LANES.size, b"\0"))
        if size >= 16:
            packet[28:] = rest[-4:]
        elif odd:
            packet[16:19] = rest[-odd], rest[odd // 2 - odd], rest[-1]
        self.absorb(_LANES.unpack(packet))


def _add_shuffled(target: list[int], source: list[int]) -> list[int]:
    shuffled = _LANES.unpack(bytes(_shuffle(_LANES.pack(*source))))
    return [(word + other) & _MASK for word, other in zip(target, shuffled, strict=True)]


def _swap_halves(word: int) -> int:
    return (word << 32 | word >> 32) & _MASK


def _rotate(half: int, count: int) -> int:
    return (half << count | half >> (32 - count)) & _LOW
