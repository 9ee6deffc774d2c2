"""A keyed, single-flight engine with a retry budget and a stop fence. It knows only keys."""
