"""`cotal upgrade`. `command.py` has the order of its steps, and why that is safe."""
