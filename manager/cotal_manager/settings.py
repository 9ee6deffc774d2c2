"""The manager's settings: a flag, else `COTAL_<NAME>`, else `manager.toml`, else the default."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.models.base import Alias
from cotal.models.launch import Labels
from cotal.text import (
    format_duration,
    parse_duration,
    parse_pair,
    parse_size,
    pasting_hint,
    quoted,
    read_text,
)

MAX_FILE_BYTES = 64 * 1024


def _duration(minimum_s: float) -> BeforeValidator:
    def parse(value: object) -> float:
        seconds = parse_duration(str(value))
        if seconds < minimum_s:
            raise ValueError(f"must be at least {format_duration(minimum_s)}")
        return seconds

    return BeforeValidator(parse)


def _unless_off(value: object) -> object:
    return None if value is False or value == "off" else value


def _whole_number(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, str) and not value.strip().isdecimal()):
        raise ValueError(f"{quoted(str(value))} is not a whole number")
    return value


def _history_size(value: object) -> int:
    size = parse_size(str(value))
    if not 1 << 20 <= size <= 1 << 32:
        raise ValueError("must be from 1M to 4G")
    return size


def _three_items(value: object) -> object:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or len(items) != 3:
        raise ValueError("must be three durations, such as 1s,5s,30s")
    return items


def _words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _labels(value: object) -> object:
    if isinstance(value, dict):
        return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in value.items()}
    pairs = _words(value)
    return dict(parse_pair(str(pair)) for pair in pairs) if isinstance(pairs, list) else value


def _on_or_off(value: object) -> object:
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else value


def _address(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.-]{1,253}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", text):
        raise ValueError(
            f"{quoted(text)} is not a host's name or address; the port is `broker_port`"
        )
    return text


Amount = Annotated[int, Field(ge=1, le=10_000), BeforeValidator(_whole_number)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_whole_number)]
Address = Annotated[str, AfterValidator(_address)]
Seconds = Annotated[float, _duration(0.01)]


class Settings(BaseModel):
    """Every setting, with durations in seconds. The descriptions are `manager run`'s help."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    sweep_concurrency: Amount = Field(1024, description="Agents that a sweep checks at once.")
    sweep_interval: Annotated[float, _duration(1)] = Field(
        60, description="Time between sweeps, the periodic checks of all agents."
    )
    drain_timeout: Annotated[float, _duration(0)] = Field(
        30, description="How long a stopping manager waits for the work that it has begun."
    )
    credential_ttl: Annotated[float, _duration(2)] = Field(
        86400, description="How long a NATS credential lasts. It is renewed halfway through."
    )
    max_agents: Amount = Field(4096, description="The most agents that this host may run.")
    retry_delays: Annotated[tuple[Seconds, ...], BeforeValidator(_three_items)] = Field(
        (1, 5, 30), description="Waits after the first three failures to start or stop an agent."
    )
    rearm_after: Annotated[Seconds | None, BeforeValidator(_unless_off)] = Field(
        None, description="Try an agent again this long after its fourth failure, or `off`."
    )
    strict_revocation: bool = Field(
        False, description="Free an agent's name only once every server refuses its credential."
    )
    cleanup_timeout: Seconds = Field(60, description="How long a cleanup command may run.")
    retention: Annotated[float, _duration(0)] = Field(
        86400,
        description="How long the records and logs of a removed agent or finished run are kept.",
    )
    task_retention: Annotated[float, _duration(0)] = Field(
        7 * 86400, description="How long a task is kept once it is done or cancelled."
    )
    task_patience: Annotated[float, _duration(0.1)] = Field(
        300, description="How long a task waits for an agent that is idle, or is not running."
    )
    mail_age: Annotated[float, Field(le=14 * 86400), _duration(1)] = Field(
        7 * 86400, description="How long a message waits for its recipient, up to 14d."
    )
    mail_rate: Amount = Field(120, description="The most messages that an agent sends in a minute.")
    mail_chain: Amount = Field(
        50, description="Agents are stopped once this many messages have each led to the next."
    )
    time_scale: Annotated[float, Field(ge=0.1, le=100)] = Field(
        1, description="Multiplies the time limits of lanes' checks and requirements on this host."
    )
    journal_interval: Annotated[Seconds | None, BeforeValidator(_unless_off)] = Field(
        0.2, description="How long this host gathers new events for the history, or `off`."
    )
    history_retention: Annotated[float, _duration(1)] = Field(
        30 * 86400, description="How long the history keeps an event."
    )
    history_size: Annotated[int, BeforeValidator(_history_size)] = Field(
        64 << 20, description="Past this size, the history drops its oldest events."
    )
    lease: Annotated[float, _duration(1)] = Field(
        10, description="Lifetime of the lease, which shows that this host is alive."
    )
    broker_timeout: Annotated[float, _duration(0.1)] = Field(
        5, description="How long one request to the broker may take."
    )
    broker_port: Port | None = Field(
        None, description="The local broker's port. A new home picks a free one and remembers it."
    )
    join: str | None = Field(None, description="An invitation file, to join a fleet with.")
    host_name: Alias | None = Field(
        None, description="The host's name, for a new home.  [default: the machine's]"
    )
    labels: Annotated[Labels | None, BeforeValidator(_labels)] = Field(
        None, description="This host's labels, for placing agents: zone=a,gpu=yes."
    )
    min_free_memory: Annotated[
        int | None, BeforeValidator(lambda v: None if v is None else parse_size(str(v)))
    ] = Field(None, description="With less memory available, no new agent is placed here.")
    listen: Address | None = Field(
        None, description="The local broker's address. It is remembered."
    )
    advertise: Address | None = Field(None, description="Where other hosts reach the broker.")
    tls: Annotated[Literal["on", "off"] | None, BeforeValidator(_on_or_off)] = Field(
        None,
        description="Encrypt connections: `on` or `off`.  [default: on beyond loopback]",
    )
    tls_cert: str | None = Field(None, description="A certificate, instead of a generated one.")
    tls_key: str | None = Field(None, description="The certificate's private key.")
    tls_ca: str | None = Field(
        None, description="The certificate's authority, if the system does not trust it."
    )
    broker_servers: Annotated[list[str] | None, BeforeValidator(_words)] = Field(
        None, description="The names of the broker's servers, if changed since joining."
    )
    broker_url: Annotated[str, Field(pattern=r"^nats://[\w.-]+:[0-9]{1,5}$")] | None = Field(
        None, description="A proxy through which the manager reaches its broker."
    )
    start_broker: bool = Field(True, description="Start the broker whenever it is not running.")
    start_keeper: bool = Field(True, description="Start the keeper whenever it is not running.")
    nats_server: str | None = Field(None, description="The nats-server program. It is remembered.")
    metrics_port: Port | None = Field(
        None, description="A port for /metrics, /healthz and /readyz."
    )
    metrics_host: str = Field("127.0.0.1", description="The address of the metrics port.")
    log_format: Literal["text", "json"] = Field("text", description="`text` (key=value) or `json`.")


def load(home: Home, flags: Mapping[str, str]) -> Settings:
    in_file, in_environment = _read_file(home), _read_environment()
    origins = (
        {name: f"{name} in {home.settings_file}" for name in in_file}
        | {name: f"COTAL_{name.upper()}" for name in in_environment}
        | {name: "--" + name.replace("_", "-") for name in flags}
    )
    try:
        return Settings(**{**in_file, **in_environment, **flags})
    except ValidationError as error:
        found = (
            f"{origins[str(detail['loc'][0])]}: {detail['msg'].removeprefix('Value error, ')}"
            for detail in error.errors()
        )
        raise _invalid("; ".join(found)) from None


def _read_environment() -> dict[str, str]:
    given = {name.lower(): value for name, value in os.environ.items()}
    return {name: v for name in Settings.model_fields if (v := given.get(f"cotal_{name}"))}


def _read_file(home: Home) -> dict[str, Any]:
    path = home.settings_file
    if not os.path.lexists(path):
        return {}
    text = read_text(path, MAX_FILE_BYTES)
    try:
        stored = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        why = "nested too deeply" if isinstance(error, RecursionError) else error
        raise CotalError(
            Code.INVALID_INPUT,
            f"{path} is not TOML: {why}{pasting_hint(text)}",
            'write one setting a line, with text and durations in plain quotes: lease = "10s"',
        ) from None
    settings: dict[str, Any] = {}
    for key, value in stored.items():
        name = key.replace("-", "_")
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            if isinstance(value, dict):
                hint = "; settings stand at the top level, under no [heading]"
            raise _invalid(f"{path}: unknown setting {quoted(key)}{hint}")
        if name in settings:
            raise _invalid(f"{path}: {name} is set twice")
        settings[name] = value
    return settings


def _invalid(message: str) -> CotalError:
    return CotalError(Code.INVALID_INPUT, message, "see `manager run --help`")
