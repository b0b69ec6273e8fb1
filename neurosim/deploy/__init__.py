"""A network on a chip: its arithmetic, its pipeline, its mapping, its axons and the chip's limits."""
