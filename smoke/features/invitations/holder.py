"""Someone who has an invitation's file, and uses it with a stock NATS client."""

import json

from nacl.public import PrivateKey

from cotal import subjects
from cotal.creds import Creds


class Holder:
    def __init__(self, fleet, name="b", **options):
        """Invite the host `name`, and save the invitation as NAME.join."""
        self._fleet, self._name = fleet, name
        self.text = fleet.call("invite", name=name, **options)["text"]
        fleet.flag(f"{name}.join").write_text(self.text)
        stated = json.loads(self.text)
        creds = Creds(stated["jwt"], stated["seed"])
        self.creds, self.actor = creds.render(), creds.claims()["sub"]
        self.inbox = subjects.inbox(self.actor)
        self.subject = subjects.invited_commands("default", self.actor, "redeem")

    def connect(self, errors=None):
        return self._fleet.connect(self.creds, errors, inbox_prefix=self.inbox)

    def can_connect(self):
        return self._fleet.accepts(self.creds)

    def request(self, connection, public_key=None):
        """Send `redeem`, by default for a new key, and return a future of the reply."""
        public_key = public_key or bytes(PrivateKey.generate().public_key)
        body = json.dumps({"host": self._name, "publicKey": public_key.hex()}).encode()
        return self._fleet.begin(connection.request(self.subject, body, timeout=20))

    def redeem(self, public_key=None):
        return json.loads(self.request(self.connect(), public_key).result().data)


def listed(fleet):
    """Return each listed host, and whether its invitation has been redeemed."""
    found = fleet.call("list-invitations")["invitations"]
    return {each["host"]: "redeemedAt" in each for each in found}


def stored(fleet):
    """Return the hosts that have a row."""
    names = fleet.rows().names()
    return [name.partition(".")[2] for name in names if name.startswith("invitation.")]
