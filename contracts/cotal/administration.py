"""The client's methods for hosts, operators' credentials and backups."""

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S, ROLLOUT_TIMEOUT_S
from cotal.models import hosts as h


class Administration(Caller):
    async def hosts(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> h.Hosts:
        return await self._send(commands.HOSTS, timeout_s)

    async def cordon(self, host: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        await self._send(commands.CORDON, timeout_s, name=host)

    async def uncordon(self, host: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        await self._send(commands.UNCORDON, timeout_s, name=host)

    async def drain(self, host: str, *, timeout_s: float = ROLLOUT_TIMEOUT_S) -> h.Moved:
        return await self._send(commands.DRAIN, timeout_s, name=host)

    async def evict(self, host: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> h.Moved:
        """Move a silent host's agents. If it is only cut off, they run twice until it is back."""
        return await self._send(commands.EVICT, timeout_s, name=host)

    async def remove_host(self, host: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        await self._send(commands.REMOVE_HOST, timeout_s, name=host)

    async def invite(
        self, host: str, *, ttl_ms: int | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> h.Invited:
        """Make an invitation that works once, by default for an hour. It replaces any earlier."""
        return await self._send(commands.INVITE, timeout_s, name=host, ttl_ms=ttl_ms)

    async def list_invitations(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[h.Invitation]:
        return (await self._send(commands.LIST_INVITATIONS, timeout_s)).invitations

    async def withdraw_invitation(
        self, host: str, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> h.Invitation:
        """Withdraw an invitation. If it has `redeemed_at`, a home has the fleet's keys already."""
        return await self._send(commands.WITHDRAW_INVITATION, timeout_s, name=host)

    async def issue_creds(
        self,
        name: str,
        role: h.Role | str,
        *,
        ttl_ms: int = h.DEFAULT_CREDENTIAL_TTL_MS,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> h.Secret:
        return await self._send(
            commands.ISSUE_CREDS, timeout_s, name=name, role=role, ttl_ms=ttl_ms
        )

    async def list_creds(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[h.Operator]:
        return (await self._send(commands.LIST_CREDS, timeout_s)).operators

    async def revoke_creds(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> h.Operator:
        return await self._send(commands.REVOKE_CREDS, timeout_s, name=name)

    async def backup(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> h.Backup:
        return await self._send(commands.BACKUP, timeout_s)

    async def restore(
        self, backup: h.Backup, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> h.Restored:
        """Restore a backup's rows into the running fleet. Rows that exist are kept."""
        return await self._send(commands.RESTORE, timeout_s, rows=backup.rows)
