"""`prompt`, `answer` and the key `prompt`. Start at `delivery.py`.

The rules that must hold at the moment of typing are the keeper's: see `cotal_keeper.prompts`.
"""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.activity.waiter import ActivityWaiter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.prompts.answers import AnswerCommand
from cotal_manager.features.prompts.commands import PromptCommand
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.features.prompts.first_prompt import FirstPrompts
from cotal_manager.features.prompts.tools import Tools
from cotal_manager.features.terminals.screens import Screens
from cotal_manager.service.changes import Changes
from cotal_manager.service.forwarding import host_of_agent
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    tools = Tools(core.keeper, core.ports, core.use(Screens))
    prompter = Prompter(tools)
    first_prompts = FirstPrompts(core.reconciler, tools, prompter)
    waiter = core.use(ActivityWaiter)
    waiter.has_had_first_prompt = lambda seat: prompter.is_open_to_others(
        seat.alias, f"{seat.uid}.{seat.restarts}"
    )
    waiting = core.use(AgentQueries), waiter, Changes(core.reconciler)
    prompts, answers = PromptCommand(prompter, *waiting), AnswerCommand(tools, *waiting)
    its_host = partial(host_of_agent, core.reconciler)

    def seat_changed(alias: str) -> None:
        if alias not in core.keeper.known:
            prompter.forget(alias)
        first_prompts.seat_changed(alias)

    return Feature(
        endpoints=[
            Endpoint(contract.PROMPT, prompts.prompt, writes_rows=False, elsewhere=its_host),
            Endpoint(contract.ANSWER, answers.answer, writes_rows=False, elsewhere=its_host),
        ],
        sweep=first_prompts.runner.sweep,
        status=first_prompts.runner.status,
        before_start=first_prompts.before_start,
        on_seat_changed=seat_changed,
        shares=[prompter],
    )
