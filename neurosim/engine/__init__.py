"""The compiled core: neuron dynamics, and the timing of cores and routers."""
