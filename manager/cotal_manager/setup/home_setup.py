"""What the settings make of a home: whether it joins a fleet, and where its broker listens."""

import socket
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, Network
from cotal_manager.settings import Settings
from cotal_manager.setup import exposure, own_keys, redeem
from cotal_manager.setup.invitation import (
    ExpiringInvitation,
    Invitation,
    identity_after,
    read_invitation,
)


class HomeSetup:
    def __init__(self, home: Home, settings: Settings) -> None:
        """Raise if the settings do not suit the home. This changes nothing."""
        self._home = home
        self._settings = settings
        self._invitation: Invitation | None = None
        self.expected = home.identity()
        """The identity that the home will have, or None for a new home with its own broker."""
        exposure.check(settings, self.expected)
        own_keys.check(home)
        self._path = path = Path(settings.join or "").expanduser()
        if settings.join is not None:
            joined = self.expected and self.expected.network
            # A used invitation may be deleted while the setting still names it.
            if path.exists() or not (joined and home.seeds_file.exists()):
                self._invitation = read_invitation(path)
                if self.expected is None:
                    _check_host_name(self._invitation, settings.host_name)
                self.expected = identity_after(self._invitation, home)
                if own_keys.is_foreign(home, self._invitation.fleet):
                    what = f"{home.root} already belongs to another fleet"
                    raise CotalError(Code.CONFLICT, what, "name a new, empty home")

    @property
    def runs_broker(self) -> bool:
        return self.expected is None or self.expected.broker.server is not None

    def join_if_invited(self) -> str:
        """Use the invitation, if there is one. Return the host name for a new home."""
        if isinstance(self._invitation, ExpiringInvitation):
            redeem.join(self._home, self._invitation, self._path, self._settings.broker_url)
        elif self._invitation is not None:
            self._invitation.install(self._home)
        return self._settings.host_name or socket.gethostname()

    def network(self, identity: Identity) -> Network | None:
        return exposure.network_of(self._settings, identity)

    def provide_certificates(self, identity: Identity) -> None:
        exposure.provide_certificates(self._home, self._settings, identity.network)


def _check_host_name(invitation: Invitation, asked: str | None) -> None:
    if asked not in (None, invitation.host):
        raise CotalError(
            Code.INVALID_INPUT,
            f"the invitation is for the host {invitation.host}, so it cannot be named {asked}",
            f"leave out --host-name, or make another with `cotal host invite {asked} --out FILE`",
        )
