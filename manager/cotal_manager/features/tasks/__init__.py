"""Tasks: a backlog that agents claim from, and that gets a dead agent's work back.

Start at `commands.py`. `rules.py` decides who may do what, and `writer.py` keeps claims in order.
`reviews.py` is about verdicts, and `takers.py` about prompting idle agents.
"""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import BackedUp, Core, Feature
from cotal_manager.features.mail.writer import MailWriter
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.features.tasks.commands import TaskCommands
from cotal_manager.features.tasks.controller import TaskController
from cotal_manager.features.tasks.notices import Notices
from cotal_manager.features.tasks.rows import BOARD, BOARD_KEY, TASKS, Board, TaskRow
from cotal_manager.features.tasks.takers import TaskTakers
from cotal_manager.features.tasks.verdicts import VerdictController
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.redrive.controller import status_of_all
from cotal_manager.service.responder import Endpoint
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.migrations import Migration, MigrationStep
from cotal_manager.store.rows import Store


def install(core: Core) -> Feature:
    writer = TaskWriter(core.ports)
    controller = TaskController(core.reconciler, writer, core.settings.task_retention)
    notices, patience_s = Notices(core.use(MailWriter)), core.settings.task_patience
    verdicts = VerdictController(core.reconciler, writer, notices, patience_s)
    prompter = core.use(Prompter)
    takers = TaskTakers(core.reconciler, writer, controller, prompter, notices, patience_s)
    tasks = TaskCommands(core.reconciler, writer, controller, verdicts, notices)
    runners = controller.runner, verdicts.runner, takers.runner

    async def sweep(listing: AliasListing) -> None:
        for runner in runners:
            await runner.sweep(listing)

    def seat_changed(alias: str) -> None:
        controller.seat_changed(alias)
        takers.seat_changed(alias)

    return Feature(
        endpoints=[
            Endpoint(contract.ADD_TASK, tasks.add),
            Endpoint(contract.LIST_TASKS, tasks.list_tasks),
            Endpoint(contract.SHOW_TASK, tasks.show),
            Endpoint(contract.MARK_TASK, tasks.mark),
            Endpoint(contract.REVIEW_TASK, tasks.review),
        ],
        agent_endpoints={
            contract.ADD_TASK: tasks.add,
            contract.LIST_TASKS: tasks.list_tasks,
            contract.SHOW_TASK: tasks.show,
            contract.MARK_TASK: tasks.mark,
            contract.REVIEW_TASK: tasks.review,
            contract.CLAIM_TASK: tasks.claim,
            contract.RENEW_TASK: tasks.renew,
            contract.RELEASE_TASK: tasks.release,
            contract.TRANSFER_TASK: tasks.transfer,
            contract.FINISH_TASK: tasks.finish,
        },
        background={"watch the backlog": takers.watch_backlog},
        sweep=sweep,
        status=partial(status_of_all, runners),
        before_start=takers.before_start,
        retirement_step=writer.release_lifecycle,
        on_seat_changed=seat_changed,
        backed_up=[BackedUp("tasks", TASKS, str, _without_claim)],
        shares=[writer],
    )


def _without_claim(name: str, task: TaskRow) -> TaskRow:
    return task.model_copy(update={"claim": None})


async def _create_board(store: Store) -> list[MigrationStep]:
    board, revision = await store.table(BOARD).read(BOARD_KEY)
    write = partial(store.table(BOARD).write, BOARD_KEY, Board(), revision)
    step = MigrationStep("create the board that puts claims in order", write)
    return [step] if board is None else []


CREATE_BOARD = Migration("0001-task-board", _create_board)
