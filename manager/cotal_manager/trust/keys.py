"""NATS nkeys, and JWTs signed with them."""

import base64
import binascii
import json
import secrets
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, damaged
from cotal_manager.home_lock import setting_up

_SEED = 18
_SIGNS_FOR = "signs_for"
"""The seeds file's key for each `AccountSigner`'s account. The first release refuses it."""
_JWT_HEADER = base64.urlsafe_b64encode(b'{"typ":"JWT","alg":"ed25519-nkey"}').rstrip(b"=")
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class KeyKind(IntEnum):
    """The position of a public key's first letter in the base 32 alphabet."""

    ACCOUNT = 0
    OPERATOR = 14
    USER = 20


class Key:
    def __init__(self, kind: KeyKind, secret: bytes | None = None) -> None:
        self._kind = kind
        self._key = SigningKey(secret or secrets.token_bytes(32))
        self.public = _base32_with_checksum(bytes([kind << 3]) + bytes(self._key.verify_key))
        self.issuer = self.public
        """The public key that this key's JWTs name as their signer."""

    @classmethod
    def from_seed(cls, seed: str) -> Self:
        """Return the key that a seed encodes, or raise `ValueError`."""
        raw = base64.b32decode(seed + "=" * (-len(seed) % 8))
        key = cls(KeyKind(int.from_bytes(raw[:2]) >> 6 & 31), raw[2:-2])
        if key.seed != seed:
            raise ValueError("not an nkey seed")
        return key

    @property
    def seed(self) -> str:
        return _base32_with_checksum((_SEED << 11 | self._kind << 6).to_bytes(2) + bytes(self._key))

    def sign(self, claims: dict[str, Any]) -> str:
        """Return a signed JWT. Its `jti` is random, since a server skips one that it has seen."""
        body = claims | {"iss": self.issuer, "jti": secrets.token_hex(16)}
        signed = _JWT_HEADER + b"." + _base64(_to_json(body).encode())
        return (signed + b"." + _base64(self._key.sign(signed).signature)).decode()

    def has_signed(self, jwt: str) -> bool:
        signed, _, signature = jwt.strip().rpartition(".")
        try:
            self._key.verify_key.verify(signed.encode(), base64.urlsafe_b64decode(signature + "=="))
        except (BadSignatureError, ValueError):
            return False
        return True


class AccountSigner(Key):
    """A signing key that stands in for an account: `public` is the account's, and not its own.

    An operator with `strict_signing_key_usage` accepts no user that the account's own key signed.
    """

    def __init__(self, account: str, signing_key: Key) -> None:
        super().__init__(KeyKind.ACCOUNT, bytes(signing_key._key))
        self.public = account

    def sign(self, claims: dict[str, Any]) -> str:
        return super().sign(claims | {"nats": claims["nats"] | {"issuer_account": self.public}})


@dataclass(frozen=True)
class Keyring:
    operator: Key
    system: Key
    control: Key
    """The account of managers, operators and the store."""
    agents: Key
    """A separate account, so that no agent's message reaches a row and no push disturbs one."""

    @classmethod
    def open(cls, home: Home) -> Self:
        with setting_up(home):
            return cls.read(home) or cls._create(home)

    @classmethod
    def read(cls, home: Home) -> Self | None:
        try:
            return cls.parse(home.seeds_file.read_text())
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise damaged(home.seeds_file, error) from None

    @classmethod
    def _create(cls, home: Home) -> Self:
        identity = home.stored_identity()
        joined = identity is not None and identity.broker.server != f"cotal-{identity.instance}"
        if joined or home.fleet_file.exists() or any(home.broker.iterdir()):
            what = f"{home.seeds_file} is missing, and new keys could not open this home's store"
            restore = "restore it from a backup, or start in a new, empty home"
            rejoin = "repeat --join if that was cut short, or copy the file from another host"
            raise CotalError(Code.FAILED, what, rejoin if joined else restore)
        keyring = cls.new()
        files.replace(home.seeds_file, keyring.seeds().encode(), durable=True)
        return keyring

    @classmethod
    def parse(cls, seeds: str) -> Self:
        stored = json.loads(seeds)
        accounts = stored.pop(_SIGNS_FOR, {})
        keys = {name: Key.from_seed(seed) for name, seed in stored.items()}
        signers = {n: AccountSigner(accounts[n], key) for n, key in keys.items() if n in accounts}
        return cls(**keys | signers)

    @classmethod
    def new(cls) -> Self:
        return cls(
            Key(KeyKind.OPERATOR), Key(KeyKind.ACCOUNT), Key(KeyKind.ACCOUNT), Key(KeyKind.ACCOUNT)
        )

    def seeds(self) -> str:
        keys = vars(self)
        stored: dict[str, object] = {name: key.seed for name, key in keys.items()}
        if accounts := {n: key.public for n, key in keys.items() if key.issuer != key.public}:
            stored[_SIGNS_FOR] = accounts
        return json.dumps(stored, indent=2)


def _base32_with_checksum(raw: bytes) -> str:
    checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(raw + checksum).decode().rstrip("=")


def _base64(raw: bytes) -> bytes:
    return base64.urlsafe_b64encode(raw).rstrip(b"=")
