"""The history's account of turns, here with the real tools."""

from smoke.features.history.test_turns import *  # noqa: F403
