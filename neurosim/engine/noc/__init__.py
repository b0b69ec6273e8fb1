"""The network on the chip: how long cores and routers take to make, carry and take in a step's packets."""
