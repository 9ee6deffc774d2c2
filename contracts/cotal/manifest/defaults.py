"""Which of a fleet file's `defaults` an agent gets."""

from cotal.manifest import format


def runs_to_its_end(agent: format.Agent) -> bool:
    return bool(agent.one_shot) or agent.schedule is not None


def with_defaults(name: str, agent: format.Agent, defaults: format.Agent) -> format.Agent:
    """Fill in the defaults. A key that the agent sets wins, even if it is set to nothing."""
    inherited = {
        key: getattr(defaults, key) for key in defaults.model_fields_set - agent.model_fields_set
    }
    if agent.command is not None or agent.connector is not None:
        for key in ("command", "connector", *["args"] * (agent.command is not None)):
            inherited.pop(key, None)
    has_connector = (agent.connector or inherited.get("connector")) is not None
    if not has_connector:  # These defaults are meant for the coding tools.
        for key in ("prompt", "trust_folder", "keep_session", "mcp", "takes_tasks"):
            inherited.pop(key, None)
    if not inherited.get("sandbox", agent.sandbox):
        for key in ("writable", "readable"):
            inherited.pop(key, None)
    tty = inherited.get("tty", agent.tty)
    inherited.pop("empty_input" if (has_connector if tty is None else tty) else "clipboard", None)
    if runs_to_its_end(agent):  # These defaults are meant for the agents that keep running.
        for key in ("restart", "ready", "liveness", "sockets", "replicas"):
            inherited.pop(key, None)
    if agent.schedule is None:
        inherited.pop("time_zone", None)
    else:
        for key in ("stagger", "queues", "capabilities", "resumes", "takes_tasks"):
            inherited.pop(key, None)
    if inherited.get("after"):
        inherited["after"] = [other for other in inherited["after"] if other != name]
    if agent.env and defaults.env:
        inherited["env"] = defaults.env | agent.env
    return agent.model_copy(update=inherited)
