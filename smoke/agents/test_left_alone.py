"""The quick test of the whole way, here with the real tools."""

from smoke.features.connectors.test_left_alone import *  # noqa: F403
