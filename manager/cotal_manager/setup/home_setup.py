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
        """It raises for whatever is wrong with them, and changes nothing."""
        self._home = home
        self._settings = settings
        self._invitation = None
        self.expected = home.identity()
        """None for a new home with a broker of its own."""
        exposure.check(settings, self.expected)
        own_keys.check(home)
        if settings.join is not None:
            path, joined = Path(settings.join).expanduser(), self.expected and self.expected.network
            # A used invitation may be deleted while the setting still names it.
            if path.exists() or not (joined and home.seeds_file.exists()):
                self._invitation = Invitation.read(path)
                self.expected = self._invitation.identity(home)
                if own_keys.are_foreign(home, Keyring.parse(self._invitation.seeds)):
                    raise CotalError(
                        Code.CONFLICT,
                        f"{home.root} already belongs to another fleet",
                        "name a new, empty home",
                    )

    @property
    def runs_broker(self) -> bool:
        return self.expected is None or self.expected.broker.server is not None

    def found(self) -> str:
        if self._invitation is not None:
            self._invitation.install(self._home)
        return self._settings.host_name or socket.gethostname()

    def network(self, identity: Identity) -> Network | None:
        return exposure.network_of(self._settings, identity)

    def provide(self, identity: Identity) -> None:
        exposure.provide_certificates(self._home, self._settings, identity.network)
