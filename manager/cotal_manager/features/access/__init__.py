"""Handing out trust: credentials for operators, and taps."""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.access.commands import AccessCommands
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    access = AccessCommands(core)
    return Feature(
        endpoints=[
            Endpoint(contract.ISSUE_CREDS, access.issue),
            Endpoint(contract.LIST_CREDS, access.list),
            Endpoint(contract.REVOKE_CREDS, access.revoke),
            Endpoint(contract.TAP, access.tap),
        ]
    )
