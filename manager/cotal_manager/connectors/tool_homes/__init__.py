"""Give a sandboxed coding tool its settings, login and sessions, without its user's folders.

A tool keeps its login beside settings that run code, such as hooks. That folder cannot be opened
to a sandbox with only those files read-only. The agent could add a file that the tool prefers, as
Claude prefers `.config.json`. And the kernel drops a read-only mount when a session outside
replaces its file by a rename, which the tools do whenever they save a setting.

So the tool gets a home of its own for each working directory, and its variables point there. The
sessions stay in it. At each launch, `homes` copies the user's files of settings into it, and links
their folders, which the sandbox shows read-only. Each adapter names those with the types in `plan`.

Only the login goes back. A refresh makes the old token worthless, wherever it is made, so `logins`
carries it both ways for as long as the agent has a seat.

The agent can put anything in that home, and the manager may be root. So `files` follows no link.
"""
