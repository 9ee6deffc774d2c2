"""Picks what needs a person out of the manager's answers. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cotal.models import lanes as lane_models
from cotal.models.agents import ActivityState, Agent, ConditionKind, State
from cotal.models.hosts import HostState
from cotal.models.lanes import Lane, Verdict
from cotal.models.mail import Inbox
from cotal.models.messages import Listing
from cotal.models.status import Failure, ReconciliationState
from cotal_cli.commands.web import questions
from cotal_cli.commands.web.reader import HostReport
from cotal_cli.display import phrases, schedules, status_lines

_CRASHES = 3
_RECENT = timedelta(minutes=1)


@dataclass
class Needs:
    asking: list[Agent]
    stuck: list[Failure]
    ailing: list[Agent]
    stuck_lanes: list[Lane]
    passed_lanes: list[Lane]
    mail: Inbox
    of_hosts: list[tuple[str, str]]
    """Each is a host's name, and a problem with its remedy."""

    @property
    def count(self) -> int:
        agents = len(self.asking) + len(self.stuck) + len(self.ailing)
        lanes = len(self.stuck_lanes) + len(self.passed_lanes)
        return agents + lanes + len(self.of_hosts) + self.mail.waiting


def among(listing: Listing, hosts: list[HostReport], lanes: list[Lane], mail: Inbox) -> Needs:
    reconciliations = filter(None, (report.host.static_reconciliation for report in hosts))
    failures = (failure for each in reconciliations for failure in each.failures)
    stuck = {failure.alias: failure for failure in failures if failure.disposition.needs_operator}
    asked_at = {a.name: found.since for a in listing.agents if (found := questions.source(a))}
    others = [a for a in listing.agents if a.name not in asked_at and a.name not in stuck]
    # A new question goes last, so that it does not push another from under a finger.
    asking = [agent for agent in listing.agents if agent.name in asked_at]
    asking.sort(key=lambda agent: asked_at[agent.name])
    return Needs(
        asking,
        list(stuck.values()),
        [agent for agent in others if ailment(agent)],
        [lane for lane in lanes if _is_stuck(lane, lanes)],
        [lane for lane in lanes if lane.may_land and not lane.refusal],
        mail,
        [(report.host.name, problem) for report in hosts for problem in problems_of(report)],
    )


def ailment(agent: Agent) -> str:
    """Return a word for what is wrong with the agent, or nothing."""
    if schedules.state(agent) == State.FAILED:
        return "failed"
    if agent.activity is not None and agent.activity.state is ActivityState.ERROR:
        return "error"
    if _keeps_crashing(agent):
        return "crashing"
    is_stalled = any(c.kind is ConditionKind.STALLED for c in agent.conditions or ())
    return "stalled" if is_stalled else ""


def _keeps_crashing(agent: Agent) -> bool:
    """This stays true while it runs between two crashes, so that the list does not flicker."""
    last = agent.last_exit
    if last is None or last.code == 0 or agent.restarts < _CRASHES:
        return False
    is_recent = datetime.now(UTC) - last.at < _RECENT
    return agent.state is State.BACKOFF or (agent.state is State.RUNNING and is_recent)


def _is_stuck(lane: Lane, lanes: list[Lane]) -> bool:
    if lane.state is not lane_models.State.CHECKED:
        return lane.state is lane_models.State.STUCK
    follows_another = any(other.name in lane.after and not other.landed for other in lanes)
    waits_its_turn = follows_another or lane.window_open is False
    is_well = lane.verdict is Verdict.PASSED and (lane.may_land is not False or waits_its_turn)
    return not is_well or lane.refusal is not None


def problems_of(report: HostReport) -> Iterator[str]:
    host, status = report
    if host.state is HostState.EXPIRED:
        evict = f"cotal host evict {host.name}"
        yield f"it is lost; bring it back, or take over its agents with `{evict}`"
    elif status is None and host.state is not HostState.EVICTED:
        yield "its manager does not answer; run `cotal status --components` on it"
    if status is None:
        return
    if status.not_serving:
        yield status.not_serving
    if status.keeper_problem:
        yield f"no keeper: {status.keeper_problem}; run `cotal status --components` on it"
    if status.store_loss and status.store_loss.awaiting:
        yield phrases.store_loss(status.store_loss)
    yield from status_lines.of_each(status.problems or [])
    for controller in status.controllers or ():
        if controller.state is ReconciliationState.FAILED:
            yield " ".join(status_lines.of_controllers([controller]))
