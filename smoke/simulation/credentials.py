"""A stand-in for the issuer. It signs nothing, but its credentials expire by the host's clock."""

import errno

import anyio

from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.keys import Key, KeyKind

_LOOKS_PER_LIFETIME = 10


class Issuer:
    def __init__(self, world, host):
        self._world, self._host, self._ttl_s = world, host, world.credential_ttl_s
        self._expiries = Expiries(host.home, floor=0)

    def latest_expiry(self):
        return max(self._expiries.latest, self._host.clock.time() + self._ttl_s)

    def new_key(self):
        return Key(KeyKind.USER)

    def is_withdrawn(self, uid):
        return uid not in self._host.creds_files

    def entry_until(self, uid):
        return None

    def issue(self, slot, key, *, brief):
        uid = slot.lifecycle_uid
        self._world.require(self._host.had_a_row_first(uid), "a credential has a row first")
        if self._host.full_disk:
            raise OSError(errno.ENOSPC, "No space left on device")
        self._world.issued[uid] = key.public
        self._write(uid)

    def withdraw(self, uid):
        doomed = self._world.may_be_ended(uid)
        self._world.require(doomed, "only a condemned lifecycle loses its credential")
        self._host.creds_files.pop(uid, None)

    async def keep_renewed(self, revoker):
        host = self._host
        while True:
            await host.socket.wait_until_thawed()
            for uid, expiry in list(host.creds_files.items()):
                due = expiry - host.clock.time() <= self._ttl_s / 2
                if due and not host.full_disk and self._world.issued[uid] not in revoker.listed:
                    self._write(uid)
            await anyio.sleep(self._ttl_s / _LOOKS_PER_LIFETIME)

    def _write(self, uid):
        expiry = self._host.clock.time() + self._ttl_s
        self._expiries.cover(uid, expiry, self._ttl_s)
        self._host.creds_files[uid] = expiry
        self._world.revocations.note_issued(self._world.issued[uid], expiry)
