"""The mail about tasks. Each message has a key that a repeat shares, so it is stored once."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from cotal.errors import CotalError
from cotal.models.mail import OPERATOR, MessageState
from cotal_manager.features.mail.writer import MailWriter
from cotal_manager.features.tasks import offers, reviews, texts
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.features.tasks.rules import Claimant


@dataclass(frozen=True)
class Notices:
    mail: MailWriter

    async def sent_back(self, work: TaskRow, gone_ahead: Sequence[TaskRow]) -> None:
        """Tell the author, and whoever has built on the work. Nobody gets two messages."""
        past = (work.rounds or [])[-1]
        key = _round_key(work)
        held = defaultdict(list)
        for task in gone_ahead:
            if task.claim is not None:
                held[task.claim.alias].append(task)
        mail = {name: texts.work_may_change(work, past, tasks) for name, tasks in held.items()}
        if work.kept is not None:
            author = work.kept.author
            mail.pop(author, None)
            mail = {author: texts.changes_wanted(work, past, held[author])} | mail
        mail.pop(OPERATOR, None)  # An agent of that name gets no mail.
        post = partial(self.mail.post, key, past.reviewer)
        posts: list[Callable[[], Awaitable[object]]] = [partial(post, *to) for to in mail.items()]
        if reviews.is_last(past):
            text = texts.out_of_rounds(work, past)
            posts.append(partial(self._tell_a_person, f"{key}.last", past.reviewer, text))
        if done := [task for task in gone_ahead if task.claim is None]:
            # Later rounds find the same tasks, which are no news.
            key, text = f"{work.id}.{done[-1].id}.{len(done)}", texts.done_too_soon(work, done)
            posts.append(partial(self._tell_a_person, key, past.reviewer, text))
        errors = []
        for each in posts:  # One full inbox must not keep the news from the others.
            try:
                await each()
            except CotalError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    async def is_on_its_way(self, work: TaskRow) -> bool:
        """True if the author has yet to get the mail which says that its work is sent back."""
        if work.kept is None:
            return False
        message = await self.mail.posted(_round_key(work), work.kept.author)
        return message is not None and message.state is MessageState.STORED

    async def left_lying(self, task: TaskRow) -> None:
        last = (task.offers or [])[-1]
        await self._tell_a_person(f"{task.id}.{last.epoch}", last.alias, texts.left_lying(task))

    async def paused(self, agent: Claimant, since: datetime) -> None:
        text = texts.paused(agent.alias, offers.MAX_DECLINED_IN_A_ROW)
        await self._tell_a_person(f"{agent.uid}.{since.isoformat()}", agent.alias, text)

    async def _tell_a_person(self, key: str, about: str, text: str) -> None:
        await self.mail.post(key, about, OPERATOR, text, notice=True)


def _round_key(work: TaskRow) -> str:
    return f"{work.id}.round.{(work.rounds or [])[-1].number}"
