"""Invitations for new hosts, which hold no signing key, work once, and expire.

How it works. An invitation is a row, named after its host, and a broker credential. That credential
is in the agents' account, away from the store, and may only call `redeem` under its own name. The
joining home sends a public key. One compare-and-set binds the row to the first such key, and the
fleet's keys go back sealed to it. Once the host is in the registry, or the invitation is withdrawn,
the credential is revoked and then the row is deleted. The broker ends an expired one by itself.

Why it is safe.

- The keys are sent only after the binding is on disk, and only to the key that is bound.
- A withdrawal is a compare-and-set on the same row, so it knows whether the keys have gone out.
- No row means no invitation, and backups leave the rows out. If the store goes back to an older
  copy, the homes' copies of the registry and of the revoked credentials still bar the old rows.

`table` has those rules, `commands` the commands, and `listener` takes the calls of `redeem`.
"""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.invitations.commands import InvitationCommands
from cotal_manager.features.invitations.listener import RedeemListener
from cotal_manager.features.invitations.table import InvitationTable
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    table = InvitationTable(core)
    commands = InvitationCommands(core, table)
    listener = RedeemListener(core, commands.redeem)

    async def before_serving() -> None:
        await table.close_own()
        listener.store_is_open.set()

    return Feature(
        endpoints=[
            Endpoint(contract.INVITE, commands.invite),
            Endpoint(contract.LIST_INVITATIONS, commands.list),
            Endpoint(contract.WITHDRAW_INVITATION, commands.withdraw),
        ],
        background={"listen to invited hosts": listener.run},
        before_serving=before_serving,
        sweep=table.runner.sweep,
        status=table.runner.status,
    )
