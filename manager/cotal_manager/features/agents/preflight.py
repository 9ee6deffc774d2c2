"""The checks that a command makes before it asks for a launch."""

from collections.abc import Collection, Mapping

from cotal.errors import Code, CotalError
from cotal.models.launch import Launch
from cotal_manager.lifecycle.start_errors import cannot_start
from cotal_manager.reconcile.launch import TriedPrograms
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.changes import Changes
from cotal_manager.service.outcomes import combined

_FIRST_REVISION_WITH_SCHEDULES = 5
_CHECKS_AT_ONCE = 16


async def check_startable(
    reconciler: Reconciler,
    wanted: Mapping[str, tuple[Launch, list[str]]],
    leaving: Collection[str] = (),
    *,
    replaces: bool,
) -> None:
    """Raise if a launch cannot work. Call it before any write, or an agent may end unreplaced.

    `wanted` has each launch with its aliases, under the name that an error gives it.
    `replaces` is true if any of them has a lifecycle that must be retired first.
    """
    ports, directory = reconciler.ports, reconciler.ports.directory
    launcher, placer = reconciler.scheduler.launcher, reconciler.scheduler.placer
    if replaces:
        await _check_retirable(reconciler)
    if any(launch.schedule is not None for launch, _ in wanted.values()):
        await _check_hosts_know_schedules(reconciler)
    # A schedule takes no room until it ticks, and its job then waits for some.
    services = [aliases for launch, aliases in wanted.values() if launch.schedule is None]
    all_aliases = [alias for aliases in services for alias in aliases]
    launcher.check_revocable(len(all_aliases))
    if directory.hosts.alone and any(placer.objection(launch) for launch, _ in wanted.values()):
        await directory.refresh()  # A host may have joined unannounced.
    if not directory.hosts.alone:
        misfits = await placer.misfits(wanted.values(), leaving)
        if wanted and (why := placer.paused()):
            what = f"nothing is launched for now: {why}"
            raise CotalError(Code.REFUSED, what, "see `cotal hosts`")
        errors = []
        for name, (_, aliases) in wanted.items():
            if why := next((misfits[alias] for alias in aliases if alias in misfits), None):
                errors.append(cannot_start(name, why))
        if errors:
            raise combined(errors)
        return

    disk_problem, tried = ports.disk_problem(), TriedPrograms()

    async def check(name: str) -> None:
        launch, aliases = wanted[name]
        launcher.check_keeper(launch)
        if objection := placer.objection(launch) or disk_problem:
            raise cannot_start(name, placer.explain({ports.instance: objection}))
        if obstacle := await launcher.obstacle(launch, [*aliases, *leaving], tried):
            raise cannot_start(name, obstacle)

    await Changes(reconciler).each(wanted, check, _CHECKS_AT_ONCE)
    launcher.check_room(all_aliases, leaving)


async def _check_hosts_know_schedules(reconciler: Reconciler) -> None:
    directory = reconciler.ports.directory
    await directory.refresh()
    for name, host in sorted(directory.registry.last.hosts.items()):
        if host.revision < _FIRST_REVISION_WITH_SCHEDULES and not host.removed:
            what = f"{name} runs a release that has no schedules"
            raise CotalError(Code.REFUSED, what, "run `cotal upgrade` there, or remove that host")


async def _check_retirable(reconciler: Reconciler) -> None:
    try:
        await Changes(reconciler).wait(reconciler.ports.revoker.verify)
    except Fenced:
        raise
    except CotalError as error:
        what = f"nothing was ended, since no launch could follow: {error.message}"
        raise CotalError(Code.REFUSED, what, error.remedy, error.reason) from None
