"""Slow, obvious versions of the engine, which the property tests compare it with."""
