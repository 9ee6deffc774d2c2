"""What the settings make of a home: whether it joins a fleet, and where its broker listens."""

import socket
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, Network
from cotal_manager.settings import Settings
from cotal_manager.setup import exposure, own_keys
from cotal_manager.setup.invitation import Invitation
from cotal_manager.trust.keys import Keyring


class HomeSetup:
    def __init__(self, home: Home, settings: Settings) -> None:
        """Raise if the settings do not suit the home. This changes nothing."""
        self._home = home
        self._settings = settings
        self._invitation = None
        self.expected = home.identity()
        """The identity that the home will have, or None for a new home with its own broker."""
        exposure.check(settings, self.expected)
        own_keys.check(home)
        if settings.join is not None:
            path = Path(settings.join).expanduser()
            joined = self.expected and self.expected.network
            # A used invitation may be deleted while the setting still names it.
            if path.exists() or not (joined and home.seeds_file.exists()):
                self._invitation = Invitation.read(path)
                self.expected = self._invitation.identity(home)
                if own_keys.are_foreign(home, Keyring.parse(self._invitation.seeds)):
                    what = f"{home.root} already belongs to another fleet"
                    raise CotalError(Code.CONFLICT, what, "name a new, empty home")

    @property
    def runs_broker(self) -> bool:
        return self.expected is None or self.expected.broker.server is not None

    def join_if_invited(self) -> str:
        """Install the invitation, if there is one. Return the host name for a new home."""
        if self._invitation is not None:
            self._invitation.install(self._home)
        return self._settings.host_name or socket.gethostname()

    def network(self, identity: Identity) -> Network | None:
        return exposure.network_of(self._settings, identity)

    def provide_certificates(self, identity: Identity) -> None:
        exposure.provide_certificates(self._home, self._settings, identity.network)
