"""The search for a mapping: partition, then placement."""
