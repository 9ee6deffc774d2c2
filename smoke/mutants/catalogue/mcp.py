"""Faults in `cotal mcp`, and in how the connectors give it to their tools."""

from smoke.mutants.mutant import MANAGER, Mutant

SERVER = "cli/cotal_cli/commands/mcp"
CONNECTORS = f"{MANAGER}/connectors"
AGENTS = "smoke/features/mcp/test_agents_tools.py::test_"
SET_UP = "manager/tests/connectors/test_mcp_set_up.py::test_"

MUTANTS = [
    Mutant(
        "mcp-repeats-a-change-of-unknown-outcome",
        f"{SERVER}/patient_client.py",
        "(is_outage and is_repeatable)",
        "is_outage",
        AGENTS + "a_call_sits_out_an_outage_and_is_not_carried_out_twice",
    ),
    Mutant(
        "mcp-strands-a-task-whose-claim-is-repeated",
        f"{SERVER}/tasks.py",
        "request_id=None if task else _NEXT_TASK",
        "request_id=None",
        AGENTS + "two_agents_share_a_backlog_and_write_to_each_other",
    ),
    Mutant(
        "mcp-gives-an-agent-the-operators-tools",
        f"{SERVER}/command.py",
        "if always_agent or cli.client.is_agent:",
        "if cli.client.is_agent:",
        AGENTS + "only_tools_that_start_and_end_no_process_run_unasked",
    ),
    Mutant(
        "mcp-jobs-run-unasked",
        "contracts/cotal/mcp_names.py",
        '"show_job", "show_lane",',
        '"show_job", "show_lane", "run_job",',
        AGENTS + "only_tools_that_start_and_end_no_process_run_unasked",
    ),
    Mutant(
        "mcp-offers-a-viewer-every-tool",
        f"{SERVER}/server.py",
        " and (issued is None or issued.permits(command.name))",
        "",
        "smoke/features/mcp/test_operators_tools.py::test_a_read_only_operator_gets_only_tools_that_look",
    ),
    Mutant(
        "mcp-may-be-started-as-an-operator",
        f"{CONNECTORS}/mcp_server.py",
        '"mcp", "--as-agent"]',
        '"mcp"]',
        SET_UP + "the_server_is_the_agent_whatever_variables_the_tool_gives_it",
    ),
    Mutant(
        "mcp-job-evades-opencodes-rule-for-commands",
        f"{CONNECTORS}/plugins/opencode-mcp.mjs",
        "          ...likeTheShell(named(commands), scope.permission, known),\n",
        "",
        SET_UP + "opencode_asks_about_a_job_if_it_asks_about_commands_and_keeps_the_users_rules",
    ),
    Mutant(
        "mcp-ignores-geminis-administrator",
        f"{CONNECTORS}/plugins/gemini-mcp.mjs",
        " || Object.keys(listed).length > 0",
        "",
        SET_UP + "gemini_gets_the_server_unless_an_administrator_has_ruled_it_out",
    ),
]
