format_version: 1
name: truenorth
description: IBM TrueNorth (28 nm) at 0.8 V and a 1 ms tick, with prices fitted to its published power.
caveat: >-
  A TrueNorth synapse is one bit, and its axon's type picks one of the neuron's four weights. Two types are used here,
  one for each sign. An input that takes an axon of each type on a core is priced as one packet. Stochastic neurons are
  left out.

sources:
  ibm: >-
    Merolla et al., Science 345, 2014, and Akopyan et al., IEEE TCAD 34(10), 2015, as transcribed in
    docs/research/physics of github.com/dyigitpolat/mimarsinan
  slope: >-
    the line through 68 mW at 11.58 Hz and 94 mW at 95.93 Hz (Akopyan et al., 2015, Fig. 17, as transcribed in
    github.com/dyigitpolat/mimarsinan) rises by 2.30 pJ an event, of which hops explain 0.77 pJ
  intercept: >-
    the line through 68 mW at 11.58 Hz and 94 mW at 95.93 Hz (Akopyan et al., 2015, Fig. 17, as transcribed in
    github.com/dyigitpolat/mimarsinan) starts at 64.4 mW, of which neuron updates explain 20.2 mW
  row: a row of 410 bits at 47 fJ a bit (IBM's figures, as transcribed in github.com/dyigitpolat/mimarsinan)
  off_chip: a packet of 32 bits at 26 pJ a bit (IBM's figures, as transcribed in github.com/dyigitpolat/mimarsinan)
  in_fit: not measured apart; the fitted prices contain it
  fastest: 256 updates in the shortest tick, which is 21 times real time (as transcribed in github.com/dyigitpolat/mimarsinan)
  in_update: taken to be part of a neuron's update
  crossbar: stands for the crossbar of 256 x 256 with its four weights for each neuron
  recalled: recalled from Cassidy et al., IJCNN 2013
  resolution: the chip is mostly asynchronous; this is only the resolution of simulated time
  corner: a corner of the mesh
  only_spikes: no port for anything but spikes is documented
  guess: no public figure; a round guess

evidence: {value: silicon, standing: specified, source: the chip was built}
process: {value: 28 nm, standing: specified, source: ibm}
clock: {value: 1 ns, standing: assumed, source: resolution}

mesh:
  width: {value: 64, standing: specified, source: ibm}
  height: {value: 64, standing: specified, source: ibm}
  cores_per_tile: {value: 1, standing: specified, source: ibm}

core:
  max_neurons: {value: 256, standing: specified, source: ibm}
  synapse_memory: {value: 16 KiB, standing: assumed, source: crossbar}
  max_input_axons: {value: 256, standing: specified, source: ibm}
  max_output_axons: {value: 256, standing: specified, source: ibm}
  max_target_cores: {value: 1, standing: specified, source: ibm}
  max_delay_steps: {value: 15, standing: specified, source: ibm}
  weight_signs: {value: two_axons, standing: specified, source: ibm}
  shared_kernels: {value: false, standing: specified, source: ibm}
  pooling: {value: expand, standing: specified, source: ibm}
  synapses_read: {value: nonzero, standing: specified, source: ibm}

bits:
  weight: {value: 2 bit, standing: assumed, source: crossbar}
  potential: {value: 20 bit, standing: specified, source: ibm}
  synapse_index: {value: 0 bit, standing: specified, source: ibm}
  weight_shift: {value: 7 bit, standing: assumed, source: brings a 2-bit weight to the chip's 9 bits}
  bias: {value: 9 bit, standing: assumed, source: recalled}

neuron:
  arithmetic: {value: integer, standing: specified, source: ibm}
  reset: {value: [zero, subtract], standing: assumed, source: recalled}
  compare: {value: ">=", standing: specified, source: ibm}
  max_spikes: {value: 1, standing: specified, source: ibm}
  real_values: {value: false, standing: specified, source: ibm}
  leak: {value: constant, standing: specified, source: ibm}
  current: {value: none, standing: specified, source: ibm}
  overflow: {value: saturate, standing: assumed, source: recalled}
  features: {value: [floor], standing: assumed, source: recalled}

noc:
  buffer_packets: {value: 4, range: [1, 16], standing: assumed, source: guess}
  multicast: {value: false, standing: specified, source: ibm}

io:
  input_tile: {value: [0, 0], standing: assumed, source: corner}
  output_tile: {value: [0, 0], standing: assumed, source: corner}
  max_input_spikes: {value: 1, standing: specified, source: ibm}
  input_currents: {value: false, standing: assumed, source: only_spikes}
  reads_potentials: {value: false, standing: assumed, source: only_spikes}

sync:
  barrier: {value: 0 ns, standing: specified, source: ibm}
  tick: {value: 1 ms, standing: specified, source: ibm}

# The often quoted 26 pJ an event is the whole chip's power over one event rate, and is not a price.
energy:
  dense_op: {value: 1.53 pJ, range: [0.75 pJ, 2.3 pJ], standing: fitted, source: slope}
  sparse_op: {value: 1.53 pJ, range: [0.75 pJ, 2.3 pJ], standing: fitted, source: slope}
  conv_op: {value: 1.53 pJ, range: [0.75 pJ, 2.3 pJ], standing: fitted, source: slope}
  mac: {value: 1.53 pJ, range: [0.75 pJ, 25 pJ], standing: assumed, source: the chip cannot multiply; priced as a synaptic op}
  neuron_update: {value: 19.3 pJ, range: [15 pJ, 25 pJ], standing: assumed, source: row}
  active_update: {value: 0 pJ, range: [0 pJ, 2 pJ], standing: assumed, source: in_fit}
  spike: {value: 0 pJ, range: [0 pJ, 50 pJ], standing: assumed, source: in_fit}
  packet_send: {value: 0 pJ, range: [0 pJ, 25 pJ], standing: assumed, source: in_fit}
  packet_receive: {value: 0 pJ, range: [0 pJ, 25 pJ], standing: assumed, source: in_fit}
  hop_x: {value: 2.3 pJ, standing: specified, source: ibm}
  hop_y: {value: 2.3 pJ, standing: specified, source: ibm}
  input_packet: {value: 832 pJ, range: [0 pJ, 832 pJ], standing: assumed, source: off_chip}
  output_packet: {value: 832 pJ, range: [0 pJ, 832 pJ], standing: assumed, source: off_chip}
  chip_hop: {value: 832 pJ, standing: specified, source: off_chip}

time:
  dense_op: {value: 0 ns, range: [0 ns, 10 ns], standing: assumed, source: in_update}
  sparse_op: {value: 0 ns, range: [0 ns, 10 ns], standing: assumed, source: in_update}
  conv_op: {value: 0 ns, range: [0 ns, 10 ns], standing: assumed, source: in_update}
  mac: {value: 0 ns, range: [0 ns, 10 ns], standing: assumed, source: in_update}
  neuron_update: {value: 186 ns, range: [100 ns, 1 us], standing: assumed, source: fastest}
  active_update: {value: 0 ns, range: [0 ns, 100 ns], standing: assumed, source: in_update}
  spike: {value: 0 ns, range: [0 ns, 100 ns], standing: assumed, source: in_update}
  packet_send: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  packet_receive: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  hop_x: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  hop_y: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  link_x: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  link_y: {value: 10 ns, range: [2 ns, 50 ns], standing: assumed, source: guess}
  inject: {value: 1 ns, range: [1 ns, 2 ns], standing: assumed, source: guess}
  eject: {value: 1 ns, range: [1 ns, 2 ns], standing: assumed, source: guess}
  input_packet: {value: 25 ns, range: [6 ns, 100 ns], standing: assumed, source: guess}
  output_packet: {value: 25 ns, range: [6 ns, 100 ns], standing: assumed, source: guess}
  chip_hop: {value: 100 ns, range: [25 ns, 500 ns], standing: assumed, source: guess}
  chip_link: {value: 100 ns, range: [25 ns, 2 us], standing: assumed, source: guess}

# The range is what the ends of energy.neuron_update would leave.
power:
  idle: {value: 44.2 mW, range: [38.2 mW, 48.7 mW], standing: fitted, source: intercept}

area:
  core: {value: 0.0936 mm2, standing: specified, source: ibm}
