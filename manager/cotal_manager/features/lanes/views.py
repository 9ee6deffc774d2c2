"""Pure functions that work out a lane's state, verdict and blockers from its row."""

from collections.abc import Sequence

from cotal.models.jobs import Outcome, Result
from cotal.models.lanes import Check, Lane, Question, State, Verdict
from cotal_manager.features.lanes.briefing import texts
from cotal_manager.features.lanes.rows import Briefing, LaneRow


def judged(check: Check, result: Result) -> Check:
    """Give the check its job's verdict. Only a job that ended by itself has measured anything."""
    verdict, how = Verdict.NOT_MEASURED, result.detail or result.outcome
    if result.outcome is Outcome.SUCCEEDED:
        return check.model_copy(update={"verdict": Verdict.PASSED})
    if result.outcome is Outcome.FAILED and result.detail is None:
        verdict, how = Verdict.FAILED, result.signal or f"code {result.code}"
    return check.model_copy(update={"verdict": verdict, "detail": how})


def verdict_of(checks: Sequence[Check] | None) -> Verdict | None:
    found = {check.verdict for check in checks or ()}
    if checks is None or None in found:
        return None
    return next((v for v in (Verdict.FAILED, Verdict.NOT_MEASURED) if v in found), Verdict.PASSED)


def why_not_passed(checks: Sequence[Check]) -> str | None:
    lacking = (check for check in checks if check.verdict not in (None, Verdict.PASSED))
    each = (
        f"`{c.command}` {'failed' if c.verdict is Verdict.FAILED else 'was not measured'} "
        f"({c.detail}; see `cotal logs {c.run}`)"
        for c in lacking
    )
    return "; ".join(each) or None


def state_of(row: LaneRow) -> State:
    if row.landed is not None:
        return State.LANDED
    if row.landing is not None:
        return State.LANDING
    if row.signals > row.signals_seen and row.started and row.blocker is None:
        return State.CHECKING
    if row.checks is not None:
        return State.CHECKED if verdict_of(row.checks) else State.CHECKING
    if row.stuck is not None:
        return State.STUCK
    return State.WORKING if row.started else State.WAITING


def progress(row: LaneRow) -> str | None:
    """Say what the lane's tool waits for, or why it has another attempt."""
    if row.question is not None:
        return _how_to_answer(row.spec.name, row.question)
    if row.briefing is None or state_of(row) is not State.WORKING:
        return None
    return _briefing_progress(row.spec.name, row.briefing)


def _how_to_answer(name: str, question: Question) -> str:
    text = f': "{texts.one_line(question.text)}"' if question.text else ""
    if question.kind == "rate-limit":
        return f"it is held up by a rate limit{text}; see `cotal attach {name}`"
    if question.kind == "permission":
        command = f"cotal answer {name} allow|deny --question {question.id}"
        return f"it asks for permission{text}; answer with `{command}`"
    what = "it needs you to sign in" if question.kind == "auth" else "it asks a question"
    return f"{what}{text}; answer in `cotal attach {name}`"


def _briefing_progress(name: str, briefing: Briefing) -> str | None:
    owed = briefing.owed
    if briefing.silence == "old-keeper":
        remedy = f"see `cotal upgrade`, then run `cotal restart {name}`"
        return f"its host's keeper is too old to give it the brief; {remedy}"
    if briefing.silence == "tool" and briefing.process:
        return f"its tool has stopped reporting its activity; see `cotal inspect {name}`"
    if briefing.silence == "tool":
        return (
            f"its tool has reported no activity, so it has not had the brief; see `cotal attach "
            f"{name}`; the checks run when it exits 0, or on `cotal lane signal`"
        )
    if briefing.process is None:
        return "its tool gets the brief once it reports that it is idle"
    if owed and owed.obstacle:
        return f"its tool cannot be prompted yet: {owed.obstacle}"
    if owed and owed.setback:
        when = f" at {owed.not_before:%H:%M:%S} UTC" if owed.not_before else ""
        return f"{owed.setback}; it is prompted again{when}"
    if briefing.fault and not briefing.closed:
        return f"in attempt {briefing.attempt - 1}, {briefing.fault}"
    return None


def lane(row: LaneRow, *, window_open: bool, silent: bool, may_land: bool | None) -> Lane:
    spec, state = row.spec, state_of(row)
    blockers = (
        silent and f"its host, {row.host}, is silent",
        state is State.STUCK and row.stuck,
        progress(row),
        row.blocker,
        state is State.CHECKED and why_not_passed(row.checks or ()),
        state is State.CHECKED and row.head == row.start and "it has no commit of its own",
        state is State.CHECKED and row.caveat and f"the checks leave out its {row.caveat}",
        state is State.CHECKED and row.stuck,
        row.refusal,
        state is State.CHECKED and not window_open and f"the window {spec.window} is closed",
    )
    blocker = "; ".join(dict.fromkeys(text for text in blockers if text and not row.landed))
    return Lane(
        name=spec.name,
        host=row.host,
        state=state,
        verdict=None if state is State.CHECKING else verdict_of(row.checks),
        blocker=blocker or None,
        window=spec.window,
        window_open=window_open if spec.window else None,
        repo=spec.repo,
        base=row.base,
        branch=row.branch,
        checkout=row.checkout,
        commit=row.head,
        landed=row.landed,
        after=spec.after,
        task=row.task,
        checks=row.checks or [],
        created_at=row.created_at,
        attempt=row.briefing.attempt if row.briefing else None,
        attempts=row.retries + 1 if row.briefing else None,
        question=None if row.landed else row.question,
        may_land=may_land,
        refusal=None if row.landed else row.refusal,
    )
