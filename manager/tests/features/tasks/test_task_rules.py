"""The rules of reviews and offers that depend on time, size or an unusual order of writes."""

from datetime import UTC, datetime, timedelta

from cotal.models.prompts import check_prompt
from cotal.models.tasks import MAX_BRIEF_CHARACTERS, MAX_LINKS, MAX_RESULT_CHARACTERS, Verdict
from cotal.prompt_text import MAX_PROMPT_LINES
from cotal_manager.features.tasks import offers, reviews, rules, texts, views
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.reviews import Author
from cotal_manager.features.tasks.rows import TaskRow

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def row(name, **fields):
    return TaskRow(id=name, title="work", created_at=NOW, **fields)


def agent(name):
    return rules.Claimant(name, f"uid-{name}", 0, frozenset(), 0, takes_tasks=True)


def sent_back():
    review = row("review", review_of="work", excludes="a", result="Add tests")
    review = rules.judged(review, Verdict.CHANGES_WANTED, "b")
    return reviews.take_verdict(row("work", state="done", review="review"), review, NOW), review


def test_a_late_repeat_of_a_verdict_does_not_undo_the_one_that_overruled_it():
    work, review = sent_back()
    assert reviews.take_verdict(work, review, NOW) is None
    work = reviews.take_verdict(work, rules.judged(review, Verdict.APPROVED, "operator"), NOW)
    assert (work.state, work.sent_back) == ("done", None)
    assert reviews.take_verdict(work, review, NOW) is None


def test_work_is_kept_through_short_absences_and_for_a_day_at_most():
    work, _ = sent_back()

    def after(minutes, author):
        return reviews.kept_on(work, author, NOW + minutes * MINUTE, 5 * MINUTE) or work

    for minutes, author in [(0, Author.AWAY), (4, Author.PRESENT), (9, Author.AWAY)]:
        work = after(minutes, author)
    assert after(13, Author.AWAY).kept and not after(14, Author.AWAY).kept
    assert after(23 * 60, Author.PRESENT).kept and not after(24 * 60, Author.PRESENT).kept


def test_an_author_is_prompted_with_its_work_only_after_it_has_ignored_the_mail():
    work, _ = sent_back()
    backlog = Backlog({"work": work}, ["work"], {}, {"work": "work"})
    assert offers.choose(agent("a"), [], backlog, NOW) is None
    assert offers.choose(agent("a"), [work], backlog, NOW)[0].id == "work"
    assert offers.choose(agent("b"), [work], backlog, NOW) is None


def test_one_task_costs_a_large_fleet_a_bounded_number_of_turns():
    task, prompted = row("work"), 0
    for number in range(100):
        if choice := offers.choose(agent(f"a{number}"), [], Backlog({"work": task}, ["work"]), NOW):
            task = offers.taken_back(rules.taken(*choice), choice[1], NOW)
            prompted += 1
    assert prompted == rules.MAX_OFFERS


def test_the_largest_results_are_cut_to_fit_a_reply_and_a_prompt():
    results = ["short", *["@🚀\n" * (MAX_RESULT_CHARACTERS // 3)] * (MAX_LINKS - 1)]
    earlier = {f"t{n}": row(f"t{n}", state="done", result=text) for n, text in enumerate(results)}
    task = row("last", after=list(earlier), brief="🚀\n" * (MAX_BRIEF_CHARACTERS // 2))
    shown = views.assignment(task, Backlog(earlier), NOW)
    assert [each.cut for each in shown.builds_on] == [None, *[True] * (MAX_LINKS - 1)]
    total = sum(len(each.result) for each in shown.builds_on)
    assert views.MAX_INHERITED_CHARACTERS - MAX_LINKS < total <= views.MAX_INHERITED_CHARACTERS
    prompt = check_prompt(texts.assignment(shown, has_tools=True))
    assert "| short" in prompt and prompt.count("\n") < MAX_PROMPT_LINES


def test_what_holds_a_task_up_is_kept_however_long_the_chain():
    done = [row(f"t{n}", state="done", after=[f"t{n - 1}"]) for n in range(1, 5)]
    rows = [row("t0", state="cancelled", sent_back=True), *done, row("last", after=["t4"])]
    tasks = {each.id: each for each in rows}
    assert reviews.still_needed(Backlog(tasks, ["last"], {}, {"t0": "t0"})) == tasks.keys() - {
        "last"
    }
    assert reviews.still_needed(Backlog(tasks, [], {}, {"t0": "t0"})) == set()
