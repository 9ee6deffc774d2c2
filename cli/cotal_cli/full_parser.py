"""The commands as Typer knows them: for help, completion and errors in a command line."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer
from typer._completion_classes import completion_init
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from cotal import entry
from cotal_cli import tree
from cotal_cli.invocation import COMMON_OPTIONS, Argument, Option

_FROM_OTHER_TOOLS = {
    "update": "apply -f FILE",
    "reread": "apply -f FILE --dry-run",
    "reload": "restart NAME",
    "list": "ps",
    "ls": "ps",
    "describe": "inspect NAME",
    "show": "inspect NAME",
    "monit": "top",
    "startup": "service install",
    "help": "COMMAND --help",
    "tail": "logs -f NAME",
    "delete": "rm NAME",
    "remove": "rm NAME",
    "shutdown": "down --with-agents",
}
"""The nearest command to some of supervisorctl's and pm2's. A guess by spelling would mislead."""


class _RootCommand(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _FROM_OTHER_TOOLS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. Try `cotal {_FROM_OTHER_TOOLS[args[0]]}`.")
        if args[0] == "save" and not ctx.resilient_parsing:
            ctx.fail("No such command 'save'. None is needed: every change is stored at once.")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        # `cotal.entry` answers --version before the parser runs, so the parser does not list it.
        with formatter.section("Options"):
            formatter.write_dl(
                [
                    ("--version", "Show the version and exit."),
                    ("-h, --help", "Show this message and exit."),
                ]
            )
        self.format_commands(ctx, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in tree.SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (
                        name.ljust(width),
                        self.commands[name].get_short_help_str(formatter.width - width - 4),
                    )
                    for name in names.split()
                )


def _root(
    context: typer.Context,
    home: Annotated[str | None, typer.Option(hidden=True)] = None,
    creds_file: Annotated[str | None, typer.Option("--creds", hidden=True)] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    timeout: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Keep programs running, on one machine or many.

    An agent is any long-running program that cotal looks after. The fleet is all of the agents,
    and the manager is the daemon that runs them. Its state is in a directory called the home.

    Every command takes --home or --creds, --json and --timeout, and has its own --help. A duration
    is written like 30s, 5m or 7d. Exit codes: 0 done, 1 refused or failed, 2 invalid input,
    3 unreachable or outcome unknown, 4 partial answer.

    Example:
      cotal up
      cotal spawn web -- python3 -m http.server 8000
      cotal ps
    """
    context.obj = {"home": home, "creds": creds_file, "as_json": as_json, "timeout": timeout}


def _help_text(text: str) -> str:
    """Mark the examples that end a help text, so that their lines are not wrapped."""
    return inspect.cleandoc(text).replace("\n\nExample", "\n\n\b\nExample")


class _PlainHelpCommand(TyperCommand):
    """Shows arguments without Typer's braces and Python types, and marks repeatable options."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [p for p in self.params if isinstance(p, TyperArgument)]
        return [
            "[OPTIONS]",
            *(f"{a.metavar}" if a.required else f"[{a.metavar}]" for a in arguments),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(p.metavar, p.help) for p in self.params if isinstance(p, TyperArgument)]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(arguments)
        options = []
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, TyperOption):
                options.append((record[0], record[1] + " Repeatable." * parameter.multiple))
        with formatter.section("Options"):
            formatter.write_dl(options)


def build(leaves: list[tree.Leaf]) -> typer.Typer:
    completion_init()
    app = typer.Typer(
        cls=_RootCommand,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_help_text(_root.__doc__ or ""))(_root)
    groups: dict[str | None, typer.Typer] = {None: app}
    for leaf in leaves:
        if leaf.group is not None and leaf.group not in groups:
            about = _help_text(tree.GROUPS[leaf.group][1])
            groups[leaf.group] = typer.Typer(rich_markup_mode=None, help=about)
            app.add_typer(groups[leaf.group], name=leaf.group)
        _register(groups[leaf.group], leaf)
    return app


def _register(app: typer.Typer, leaf: tree.Leaf) -> None:
    """Add a command to `app`, with the common options after its own."""

    def run(context: typer.Context, **given: Any) -> None:
        # The common options may stand before the command's name as well as after it.
        before = {
            name: context.obj[name] for name in COMMON_OPTIONS if given[name] in (None, False)
        }
        raise typer.Exit(leaf.run(given | before, context.args))

    command, keyword = leaf.load(), inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(command).parameters.values())[1:]
    common = [
        inspect.Parameter(
            name, keyword, default=False if name == "as_json" else None, annotation=kind
        )
        for name, kind in COMMON_OPTIONS.items()
    ]
    parameters = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *(
            each.replace(kind=keyword, annotation=_for_typer(each.annotation))
            for each in own + common
        ),
    ]
    # Options that such a command does not know are collected in `Invocation.passed_on`.
    is_lenient = leaf.function in tree.PASS_OPTIONS_ON
    app.command(
        leaf.name,
        cls=_PlainHelpCommand,
        help=_help_text(command.__doc__ or ""),
        context_settings={"allow_extra_args": is_lenient, "ignore_unknown_options": is_lenient},
    )(entry.with_parameters(run, parameters))


def _for_typer(annotation: Any) -> Any:
    declared: Option | Argument
    kind, declared = get_args(annotation)
    described: dict[str, Any] = {"metavar": declared.placeholder, "help": declared.help}
    if isinstance(declared, Option):
        return Annotated[kind, typer.Option(*declared.flags, **described)]
    settings = dict(declared.settings)
    if "autocompletion" in settings:
        settings["autocompletion"] = _completer(settings["autocompletion"])
    return Annotated[kind, typer.Argument(**described, **settings)]


def _completer(complete: Callable[[str, str | None, str | None], list[str]]) -> Any:
    def with_context(context: typer.Context, incomplete: str) -> list[str]:
        own, root = context.params, context.find_root().params
        home = own.get("home") or root.get("home")
        return complete(incomplete, home, own.get("creds") or root.get("creds_file"))

    return with_context
