"""A network as a chip would run it, before it is mapped: its form, its neurons, its arithmetic and its schedule."""
