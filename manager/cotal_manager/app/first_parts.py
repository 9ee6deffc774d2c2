"""The parts that the manager starts before it has loaded the rest of itself."""

import contextlib
import signal
from collections.abc import Iterator

from cotal.home import Home
from cotal_manager.seats.link import KeeperLink
from cotal_manager.settings import Settings
from cotal_manager.setup.take_home import TakenHome
from cotal_manager.trust.broker import LocalBroker
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.keys import Keyring

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class FirstParts:
    def __init__(
        self, home: Home, settings: Settings, taken: TakenHome, server_program: str
    ) -> None:
        """`server_program` is empty if the broker is not for this manager to start."""
        me, keys = taken.identity, Keyring.open(home)
        self.expiries = expiries = Expiries(home, taken.earlier_credentials_expire)
        # Nothing is known of the store yet. `Parts` supplies the last two once it has one.
        self.credentials = Credentials(
            home, keys, me.space, settings.credential_ttl, expiries, lambda: (), lambda: None
        )
        self.broker = LocalBroker(home, me, keys, server_program)
        self.keeper = KeeperLink(home, taken.epoch, start=settings.start_keeper)

    def start(self) -> None:
        """Start the broker and the keeper. From then on, a signal to stop waits for the daemon."""
        # A command that sees the manager's lock expects a credential that it can use.
        self.credentials.issue_operator()
        if self.broker.program:
            self.broker.ensure_running()
        with contextlib.suppress(OSError):  # The link tries again, and says why it fails.
            self.keeper.ensure_running()
        # This comes last, because a child would inherit it.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def terminate_children(self) -> None:
        """End the broker and the keeper, if this manager has started them."""
        for child in filter(None, (self.broker.child, self.keeper.child)):
            child.terminate()

    @contextlib.contextmanager
    def ended_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.terminate_children()
            raise
