"""Tasks: a backlog that equal peers claim from, and that gets a dead one's work back."""
