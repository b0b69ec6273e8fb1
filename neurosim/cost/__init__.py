"""From activity to counts, and from counts to energy and memory, beside the same network as an ANN."""
