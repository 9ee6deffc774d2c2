"""What a user of each coding tool has set up: a key, a model's address, and no calls home.

Nothing here trusts a folder, adds a hook or turns off Codex's daemon. Those are the product's job.
"""

import json

KEY = "made-up-key-for-the-mock-model-0000"

ASKING = {
    "claude": ["--permission-mode", "manual"],
    "codex": ["-a", "on-request", "-s", "read-only"],
    "gemini": [],
    "opencode": [],
}
"""The arguments with which each tool asks before it changes a file."""

ALLOWING = {
    "claude": ["--permission-mode", "manual", "--allowedTools=Bash"],
    "codex": ["-a", "never", "-s", "danger-full-access"],
    "gemini": ["--approval-mode", "yolo"],
    "opencode": ["--agent", "unattended"],
}
"""The arguments with which each tool runs any shell command unasked."""

OFFLINE = {
    "claude": {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    },
    "codex": {},
    "gemini": {"METADATA_SERVER_DETECTION": "none"},
    "opencode": {
        "OPENCODE_DISABLE_AUTOUPDATE": "true",
        "OPENCODE_DISABLE_MODELS_FETCH": "true",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "true",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    },
}
"""The variables that keep each tool from looking for other hosts."""

_CODEX_CONFIG = """\
model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[features]
plugins = false
apps = false
daemon_updates = false
in_app_updates = false

[model_providers.mock]
name = "Mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


def variables(url):
    """Return what the user has exported before starting the manager."""
    return {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": KEY,
        "GEMINI_API_KEY": KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
    }


def files(url):
    """Return the text of each file in the user's home directory, by its path there."""
    claude = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "tools": {"useRipgrep": False},
    }
    opencode = {
        "$schema": "https://opencode.ai/config.json",
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
        "permission": {"bash": "ask"},
        "agent": {"unattended": {"mode": "primary", "permission": "allow"}},
    }
    return {
        ".claude.json": json.dumps(claude, indent=2),
        ".codex/config.toml": _CODEX_CONFIG.format(url=url),
        ".gemini/settings.json": json.dumps(gemini, indent=2),
        ".config/opencode/opencode.json": json.dumps(opencode, indent=2),
        ".npmrc": "offline=true\n",
        ".gitconfig": "[user]\nname = A User\nemail = user@example.invalid\n",
    }
