"""The places that every sandbox hides or shows. `~` is the home directory of an account."""

PRIVATE = (
    "/home", "/root", "/run", "/var/run", "/var/tmp", "/var/mail", "/var/spool", "/var/log",
    "/var/backups", "/var/lib/cotal", "/var/lib/private", "/etc/shadow", "/etc/shadow-",
    "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/credstore",
    "/etc/krb5.keytab", "/etc/wireguard", "/etc/letsencrypt", "/media", "/mnt",
)  # fmt: skip
"""Users' files are here, and the sockets by which services would act for whoever asks."""

NAMED_BY_VARIABLES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "GNUPGHOME", "XAUTHORITY", "KUBECONFIG")
"""The paths in these variables of the manager are hidden too."""

USERS_SECRETS = (
    "~/.ssh", "~/.gnupg", "~/.pki", "~/.password-store", "~/.local/share/keyrings", "~/.Xauthority",
    "~/.netrc", "~/.git-credentials", "~/.config/git/credentials", "~/.config/gh",
    "~/.config/glab-cli", "~/.aws", "~/.azure", "~/.config/gcloud", "~/.kube", "~/.docker",
    "~/.vault-token", "~/.terraform.d", "~/.config/rclone", "~/.config/sops", "~/.config/op",
    "~/.npmrc", "~/.pypirc", "~/.cargo/credentials.toml", "~/.pgpass", "~/.my.cnf",
    "~/.bash_history", "~/.zsh_history", "~/.mozilla", "~/.config/google-chrome",
    "~/.config/chromium", "~/.config/nats", "~/.local/share/nats", "~/.local/state/cotal",
    "~/.claude", "~/.claude.json", "~/.codex", "~/.gemini", "~/.local/share/opencode",
)  # fmt: skip
"""These stay hidden when a folder above them is granted, such as the home directory itself."""

NEEDED_BY_PROGRAMS = (
    "/etc/resolv.conf", "/run/systemd/resolve", "/run/resolvconf", "/run/nscd",
    "/run/systemd/userdb", "/run/current-system",
    "~/.config/git/ignore", "~/.config/git/attributes", "~/.terminfo", "~/.local/share/uv/python",
    "~/.local/share/mise", "~/.config/mise", "~/.pyenv", "~/.rbenv", "~/.asdf", "~/.tool-versions",
    "~/.rustup", "~/.volta", "~/.sdkman/candidates", "~/.nix-profile",
)  # fmt: skip
"""These can be read: they resolve names, set git up, or hold what a version manager runs."""

GIT_SETTINGS = ("~/.gitconfig", "~/.config/git/config")
"""These can be read too, unless they seem to hold a password or a token."""

MOVED_CACHES = {"XDG_CACHE_HOME": ".cache", "npm_config_cache": ".npm"}
"""These variables move a folder of the home directory to /tmp, where it can be written."""

CACHES = {
    "PIP_CACHE_DIR": "~/.cache/pip", "UV_CACHE_DIR": "~/.cache/uv", "GOCACHE": "~/.cache/go-build",
    "POETRY_CACHE_DIR": "~/.cache/pypoetry", "PRE_COMMIT_HOME": "~/.cache/pre-commit",
    "CCACHE_DIR": "~/.cache/ccache", "HF_HOME": "~/.cache/huggingface",
}  # fmt: skip
"""If one of these is writable, its variable keeps it in use while the rest of ~/.cache moves."""
