"""Rows, the phase table and the planner. Pure: no I/O and no clock."""
