"""Samples, and their encoding as the events that enter a network."""
