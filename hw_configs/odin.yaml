format_version: 1
name: odin
description: ODIN (28 nm) at 0.55 V and 75 MHz, one 256 x 256 crossbar, with its authors' measured power model.
caveat: >-
  ODIN has no time step and takes events one at a time, so this model is a stepped approximation. Learning and the
  Izhikevich neuron are left out.

sources:
  manual: doc/README.md of github.com/ChFrenkel/ODIN
  frenkel: >-
    Frenkel et al., IEEE TBioCAS 13(1), 2019, as transcribed in docs/research/physics of github.com/dyigitpolat/mimarsinan
  in_op: not measured apart; the price of a synaptic op contains it
  as_op: a leak event reads and writes a neuron as a synaptic op does; a network without leak needs none
  one_core: there is one core, so no packet crosses a link
  handshake: a guess at the four-phase handshake
  pads: the power model has no term for input and output

evidence: {value: silicon, standing: specified, source: the chip was built}
process: {value: 28 nm, standing: specified, source: frenkel}
clock: {value: 75 MHz, standing: specified, source: frenkel}

mesh:
  width: {value: 1, standing: specified, source: manual}
  height: {value: 1, standing: specified, source: manual}
  cores_per_tile: {value: 1, standing: specified, source: manual}

core:
  max_neurons: {value: 256, standing: specified, source: manual}
  synapse_memory: {value: 32 KiB, standing: specified, source: manual}
  max_input_axons: {value: 256, standing: specified, source: manual}
  max_output_axons: {value: unlimited, standing: specified, source: manual}
  max_delay_steps: {value: 1, standing: assumed, source: no delay memory is documented}
  short_branches: {value: untimed, standing: specified, source: manual}
  weight_signs: {value: two_axons, standing: specified, source: manual}
  closed_loop: {value: true, standing: specified, source: manual}
  shared_kernels: {value: false, standing: specified, source: manual}
  pooling: {value: expand, standing: specified, source: manual}
  synapses_read: {value: all, standing: specified, source: manual}
  shared_unit: {value: true, standing: specified, source: manual}

bits:
  weight: {value: 4 bit, standing: specified, source: "3 bits and the source's sign; doc/README.md of github.com/ChFrenkel/ODIN"}
  potential: {value: 8 bit, standing: specified, source: manual}
  synapse_index: {value: 0 bit, standing: specified, source: manual}

neuron:
  arithmetic: {value: integer, standing: specified, source: manual}
  reset: {value: zero, standing: specified, source: manual}
  compare: {value: ">=", standing: specified, source: manual}
  max_spikes: {value: 1, standing: assumed, source: "the chip has no step; one spike in a step is the cautious reading"}
  real_values: {value: false, standing: specified, source: manual}
  leak: {value: constant, standing: specified, source: manual}
  current: {value: none, standing: specified, source: manual}
  features: {value: [floor], standing: specified, source: manual}
  bias: {value: false, standing: specified, source: manual}
  signed_potential: {value: false, standing: specified, source: manual}
  max_pool: {value: false, standing: assumed, source: "the chip has no step, so it would pass on every spike of a window"}

noc:
  buffer_packets: {value: 32, range: [16, 256], standing: assumed, source: "the scheduler's queue, as recalled"}

io:
  input_tile: {value: [0, 0], standing: specified, source: manual}
  output_tile: {value: [0, 0], standing: specified, source: manual}
  input_currents: {value: false, standing: specified, source: manual}
  reads_potentials: {value: true, standing: specified, source: manual}

sync:
  barrier: {value: 0 cycles, standing: specified, source: manual}
  tick: {value: none, standing: specified, source: manual}

# The often quoted 12.7 pJ an op is the whole chip's power over its highest rate of ops, and is not a price.
energy:
  dense_op: {value: 8.43 pJ, standing: measured, source: frenkel}
  sparse_op: {value: 8.43 pJ, standing: measured, source: frenkel}
  conv_op: {value: 8.43 pJ, standing: measured, source: frenkel}
  mac: {value: 8.43 pJ, range: [8.43 pJ, 135 pJ], standing: assumed, source: the chip cannot multiply; priced as a synaptic op}
  neuron_update: {value: 8.43 pJ, range: [0 pJ, 8.43 pJ], standing: assumed, source: as_op}
  active_update: {value: 0 pJ, range: [0 pJ, 0 pJ], standing: assumed, source: in_op}
  spike: {value: 0 pJ, range: [0 pJ, 8.43 pJ], standing: assumed, source: in_op}
  packet_send: {value: 0 pJ, range: [0 pJ, 8.43 pJ], standing: assumed, source: in_op}
  packet_receive: {value: 0 pJ, range: [0 pJ, 8.43 pJ], standing: assumed, source: in_op}
  hop_x: {value: 0 pJ, standing: specified, source: one_core}
  hop_y: {value: 0 pJ, standing: specified, source: one_core}
  input_packet: {value: 0 pJ, range: [0 pJ, 200 pJ], standing: assumed, source: pads}
  output_packet: {value: 0 pJ, range: [0 pJ, 200 pJ], standing: assumed, source: pads}

time:
  dense_op: {value: 2 cycles, standing: specified, source: manual}
  sparse_op: {value: 2 cycles, standing: specified, source: manual}
  conv_op: {value: 2 cycles, standing: specified, source: manual}
  mac: {value: 2 cycles, range: [2 cycles, 32 cycles], standing: assumed, source: the chip cannot multiply; timed as a synaptic op}
  neuron_update: {value: 2 cycles, range: [0 cycles, 2 cycles], standing: specified, source: manual}
  active_update: {value: 0 cycles, standing: specified, source: manual}
  spike: {value: 0 cycles, standing: specified, source: manual}
  packet_send: {value: 0 cycles, standing: specified, source: manual}
  packet_receive: {value: 1 cycle, standing: specified, source: manual}
  hop_x: {value: 1 cycle, range: [1 cycle, 1 cycle], standing: assumed, source: one_core}
  hop_y: {value: 1 cycle, range: [1 cycle, 1 cycle], standing: assumed, source: one_core}
  link_x: {value: 1 cycle, range: [1 cycle, 1 cycle], standing: assumed, source: one_core}
  link_y: {value: 1 cycle, range: [1 cycle, 1 cycle], standing: assumed, source: one_core}
  inject: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: handshake}
  eject: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: handshake}
  input_packet: {value: 6 cycles, range: [4 cycles, 20 cycles], standing: assumed, source: handshake}
  output_packet: {value: 6 cycles, range: [4 cycles, 20 cycles], standing: assumed, source: handshake}

power:
  idle: {value: 27.3 uW, standing: measured, source: frenkel}
  per_cycle: {value: 1.78 pJ, standing: measured, source: frenkel}

area:
  core: {value: 0.086 mm2, standing: specified, source: frenkel}
