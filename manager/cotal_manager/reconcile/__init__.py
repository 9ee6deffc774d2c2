"""The effects: launch, retire, repair and sweep, chosen by the planner and run by the engine."""
