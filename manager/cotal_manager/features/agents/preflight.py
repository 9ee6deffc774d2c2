"""The checks that a command makes before it asks for a launch."""

from collections.abc import Collection, Mapping

from cotal.errors import Code, CotalError
from cotal.models.launch import Launch
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.changes import Changes, cannot_start, combined


async def check_startable(
    reconciler: Reconciler,
    wanted: Mapping[str, tuple[Launch, list[str]]],
    leaving: Collection[str] = (),
    *,
    replaces: bool,
) -> None:
    """Before anything is written, so that nothing is ended that could not be replaced.

    `wanted` has each launch with its aliases, under the name that an error gives it.
    `replaces` is true if any of them has a lifecycle that must be retired first.
    """
    scheduler, directory = reconciler.scheduler, reconciler.ports.directory
    if replaces:
        await _check_retirable(reconciler)
    scheduler.launcher.check_revocable(sum(len(aliases) for _, aliases in wanted.values()))
    if directory.hosts.alone and any(scheduler.placer.objection(w[0]) for w in wanted.values()):
        await directory.refresh()  # A host may have joined unannounced.
    if not directory.hosts.alone:
        misfits = await scheduler.placer.misfits(wanted.values(), leaving)
        if wanted and (why := scheduler.placer.paused()):
            raise CotalError(
                Code.REFUSED, f"nothing is launched for now: {why}", "see `cotal hosts`"
            )
        named = (
            (n, next((misfits[a] for a in aliases if a in misfits), None))
            for n, (_, aliases) in wanted.items()
        )
        if errors := [cannot_start(name, why) for name, why in named if why]:
            raise combined(errors)
        return

    async def check(name: str) -> None:
        launch = wanted[name][0]
        scheduler.launcher.check_keeper(launch)
        if objection := scheduler.placer.objection(launch) or reconciler.ports.disk_problem():
            raise cannot_start(
                name, scheduler.placer.explain({reconciler.ports.instance: objection})
            )
        if obstacle := await scheduler.launcher.obstacle(launch):
            raise cannot_start(name, obstacle)

    await Changes(reconciler).each(wanted, check)
    scheduler.launcher.check_room([a for _, aliases in wanted.values() for a in aliases], leaving)


async def _check_retirable(reconciler: Reconciler) -> None:
    try:
        await Changes(reconciler).wait(reconciler.ports.revoker.verify)
    except Fenced:
        raise
    except CotalError as error:
        what = f"nothing was ended, since no launch could follow: {error.message}"
        raise CotalError(Code.REFUSED, what, error.remedy, error.reason) from None
