"""Whether a network fits, by neurosim and by the vendors' own tools."""
