"""Text for people. Nothing here calls the manager or knows a command."""
