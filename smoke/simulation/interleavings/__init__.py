"""Rare interleavings, step by step. A seed would stop reaching one as soon as the code changed."""
