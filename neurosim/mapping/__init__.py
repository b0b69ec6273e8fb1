"""Which core holds each neuron, what that takes of each core, and whether the chip's limits allow it."""
