"""Lanes: a task, an agent and jobs, tied together by a branch."""
