"""Commands that show an agent's terminal and type into it."""
