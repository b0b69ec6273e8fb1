"""The neurons and synapses of a deployed network. Nothing here knows the mapping, the timing or the prices."""
