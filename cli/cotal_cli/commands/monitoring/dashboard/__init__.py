"""The screens of `cotal top`. Agents' text is always wrapped in `Text`, so it is never markup."""
