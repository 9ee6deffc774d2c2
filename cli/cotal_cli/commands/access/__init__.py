"""Commands that hand out trust: credentials for operators, and taps."""
