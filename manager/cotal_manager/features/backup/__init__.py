"""`backup` and `restore`. Other features name their tables in `Feature.backed_up`."""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.backup.commands import BackupCommands
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    backups = BackupCommands(core)
    return Feature(
        endpoints=[
            Endpoint(contract.BACKUP, backups.backup),
            Endpoint(contract.RESTORE, backups.restore),
        ]
    )
