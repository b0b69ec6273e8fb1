format_version: 1
name: generic
description: An imagined, roomy 45 nm chip that runs any neuron model. Its costs are estimates, not measurements.

# The estimates take a 32 KB SRAM at 20 pJ per 64-bit access (0.31 pJ per bit), a 32-bit add at 0.1 pJ and
# an 8-bit multiply at 0.2 pJ, after Horowitz, ISSCC 2014, as quoted in github.com/stillwater-sc/esim.
sources:
  choice: a design choice
  op: read an 8-bit weight, read and write a 24-bit sum, and add, at 45 nm costs (Horowitz, ISSCC 2014)
  sparse: a dense op, and reading a 12-bit index
  mac: a dense op, and an 8-bit multiply
  update: read a 24-bit potential and a 24-bit sum, at 45 nm costs (Horowitz, ISSCC 2014)
  active: write both back, multiply and add
  table: one 32-bit read from an axon table
  guess: a round guess

clock: {value: 500 MHz, standing: assumed, source: choice}

mesh:
  width: {value: 32, standing: assumed, source: choice}
  height: {value: 32, standing: assumed, source: choice}
  cores_per_tile: {value: 1, standing: assumed, source: choice}

core:
  max_neurons: {value: 4096, standing: assumed, source: choice}
  synapse_memory: {value: 1 MiB, standing: assumed, source: choice}
  max_input_axons: {value: unlimited, standing: assumed, source: choice}
  max_output_axons: {value: unlimited, standing: assumed, source: choice}
  max_delay_steps: {value: unlimited, standing: assumed, source: choice}
  shared_kernels: {value: true, standing: assumed, source: choice}
  pooling: {value: source, standing: assumed, source: choice}

bits:
  weight: {value: 8 bit, standing: assumed, source: choice}
  potential: {value: 24 bit, standing: assumed, source: choice}
  synapse_index: {value: 12 bit, standing: assumed, source: choice}

neuron:
  reset: {value: any, standing: assumed, source: choice}
  multi_spike: {value: true, standing: assumed, source: choice}
  real_values: {value: true, standing: assumed, source: choice}

noc:
  buffer_packets: {value: 8, standing: assumed, source: choice}

io:
  input_tile: {value: [0, 0], standing: assumed, source: choice}
  output_tile: {value: [0, 0], standing: assumed, source: choice}

sync:
  barrier: {value: 64 cycles, standing: assumed, source: choice}
  tick: {value: none, standing: assumed, source: choice}

energy:
  dense_op: {value: 17.6 pJ, standing: assumed, source: op}
  sparse_op: {value: 21.4 pJ, standing: assumed, source: sparse}
  conv_op: {value: 17.6 pJ, standing: assumed, source: op}
  mac: {value: 17.8 pJ, standing: assumed, source: mac}
  neuron_update: {value: 15 pJ, standing: assumed, source: update}
  active_update: {value: 15.3 pJ, standing: assumed, source: active}
  spike: {value: 10 pJ, standing: assumed, source: table}
  packet_send: {value: 10 pJ, standing: assumed, source: table}
  packet_receive: {value: 10 pJ, standing: assumed, source: table}
  hop_x: {value: 5 pJ, standing: assumed, source: guess}
  hop_y: {value: 5 pJ, standing: assumed, source: guess}
  input_packet: {value: 10 pJ, standing: assumed, source: table}
  output_packet: {value: 10 pJ, standing: assumed, source: guess}

time:
  dense_op: {value: 1 cycle, standing: assumed, source: choice}
  sparse_op: {value: 1 cycle, standing: assumed, source: choice}
  conv_op: {value: 1 cycle, standing: assumed, source: choice}
  mac: {value: 1 cycle, standing: assumed, source: choice}
  neuron_update: {value: 1 cycle, standing: assumed, source: choice}
  active_update: {value: 1 cycle, standing: assumed, source: choice}
  spike: {value: 1 cycle, standing: assumed, source: choice}
  packet_send: {value: 1 cycle, standing: assumed, source: choice}
  packet_receive: {value: 2 cycles, standing: assumed, source: choice}
  hop_x: {value: 3 cycles, standing: assumed, source: choice}
  hop_y: {value: 3 cycles, standing: assumed, source: choice}
  link_x: {value: 1 cycle, standing: assumed, source: choice}
  link_y: {value: 1 cycle, standing: assumed, source: choice}
  inject: {value: 1 cycle, standing: assumed, source: choice}
  eject: {value: 1 cycle, standing: assumed, source: choice}
  input_packet: {value: 1 cycle, standing: assumed, source: choice}
  output_packet: {value: 1 cycle, standing: assumed, source: choice}

power:
  idle: {value: 1 W, standing: assumed, source: "a round guess of 1 mW per core"}
