format_version: 1
name: spinnaker2
description: SpiNNaker 2 (22 nm), 152 ARM cores that run neurons in software. All its prices are assumed.
caveat: >-
  SpiNNaker 2 runs neurons in software, so its limits, widths and times are those of an assumed program, and no price was
  measured on this chip. Its 38 groups of cores are laid out as 19 x 2; DRAM and the accelerators are left out.

sources:
  datasheet: the SpiNNaker2 datasheet 0.03, github.com/SpiNNakerManchester/SpiNNMachine/files/14848134/SpiNN2datasheet.pdf
  groups: Höppner et al., arXiv 2103.08392, as reviewed on paperium.net
  rectangle: the only rectangle of 38 groups; the real floor plan is squarer
  test_chip: >-
    recalled for the 22 nm test chip; the high end is the 28 nm prototype (arXiv 1903.08941), as quoted in
    github.com/nengo/keras-spiking
  in_total: not known apart; taken to be part of the prices of a synaptic event and an update
  software: a choice of the software
  instructions: a guess at the instructions that it takes
  recalled: recalled from Höppner et al., arXiv 2103.08392
  corner: a corner of the mesh
  guess: no public figure; a round guess

evidence: {value: silicon, standing: specified, source: the chip was built}
process: {value: 22 nm, standing: specified, source: the hardware pages of github.com/open-neuromorphic/open-neuromorphic.github.io}
clock: {value: 400 MHz, range: [100 MHz, 400 MHz], standing: assumed, source: recalled}

mesh:
  width: {value: 19, standing: assumed, source: rectangle}
  height: {value: 2, standing: assumed, source: rectangle}
  cores_per_tile: {value: 4, standing: specified, source: groups}

core:
  max_neurons: {value: 1000, range: [250, 4000], standing: assumed, source: "a target for throughput, not a cap; open-neuromorphic.org"}
  synapse_memory: {value: 96 KiB, range: [64 KiB, 112 KiB], standing: assumed, source: what code and state leave of a core's 128 KiB}
  max_input_axons: {value: unlimited, standing: assumed, source: software}
  max_output_axons: {value: unlimited, standing: assumed, source: software}
  max_delay_steps: {value: 16, range: [7, 64], standing: assumed, source: software}
  shared_kernels: {value: true, standing: assumed, source: software}
  pooling: {value: source, standing: assumed, source: software}
  synapses_read: {value: nonzero, standing: assumed, source: software}
  shared_unit: {value: true, standing: specified, source: datasheet}

bits:
  weight: {value: 8 bit, range: [4 bit, 16 bit], standing: assumed, source: software}
  potential: {value: 32 bit, standing: assumed, source: software}
  synapse_index: {value: 16 bit, range: [8 bit, 24 bit], standing: assumed, source: software}

neuron:
  arithmetic: {value: float, standing: assumed, source: "a choice of the software; the cores have floating-point units"}
  reset: {value: [zero, subtract], standing: assumed, source: software}
  max_spikes: {value: unlimited, standing: assumed, source: software}
  real_values: {value: true, standing: assumed, source: software}
  features: {value: [floor, refractory, adaptation, late_reset, bias_into_current], standing: assumed, source: software}

noc:
  buffer_packets: {value: 8, range: [2, 32], standing: assumed, source: guess}
  multicast: {value: true, standing: specified, source: datasheet}

io:
  input_tile: {value: [0, 0], standing: assumed, source: corner}
  output_tile: {value: [0, 0], standing: assumed, source: corner}

sync:
  barrier: {value: 0 cycles, range: [0 cycles, 1000 cycles], standing: assumed, source: "a timer starts each step, as recalled"}
  tick: {value: 1 ms, range: [0.5 ms, 2 ms], standing: assumed, source: "the usual timer, as recalled"}

energy:
  dense_op: {value: 0.23 nJ, range: [0.2 nJ, 0.45 nJ], standing: assumed, source: test_chip}
  sparse_op: {value: 0.23 nJ, range: [0.2 nJ, 0.45 nJ], standing: assumed, source: test_chip}
  conv_op: {value: 0.23 nJ, range: [0.2 nJ, 0.45 nJ], standing: assumed, source: test_chip}
  mac: {value: 0.23 nJ, range: [0.2 nJ, 0.9 nJ], standing: assumed, source: priced as a synaptic event}
  neuron_update: {value: 1.7 nJ, range: [1.5 nJ, 2.19 nJ], standing: assumed, source: test_chip}
  active_update: {value: 0 nJ, range: [0 nJ, 0.2 nJ], standing: assumed, source: in_total}
  spike: {value: 0 nJ, range: [0 nJ, 1 nJ], standing: assumed, source: in_total}
  packet_send: {value: 0 nJ, range: [0 nJ, 1 nJ], standing: assumed, source: in_total}
  packet_receive: {value: 0 nJ, range: [0 nJ, 2 nJ], standing: assumed, source: in_total}
  hop_x: {value: 0 pJ, range: [0 pJ, 30 pJ], standing: assumed, source: in_total}
  hop_y: {value: 0 pJ, range: [0 pJ, 30 pJ], standing: assumed, source: in_total}
  input_packet: {value: 0.5 nJ, range: [0.1 nJ, 5 nJ], standing: assumed, source: guess}
  output_packet: {value: 0.5 nJ, range: [0.1 nJ, 5 nJ], standing: assumed, source: guess}
  chip_hop: {value: 0.5 nJ, range: [0.1 nJ, 5 nJ], standing: assumed, source: guess}

# The high ends allow for a clock of 100 MHz.
time:
  dense_op: {value: 12 cycles, range: [6 cycles, 80 cycles], standing: assumed, source: instructions}
  sparse_op: {value: 12 cycles, range: [6 cycles, 80 cycles], standing: assumed, source: instructions}
  conv_op: {value: 12 cycles, range: [6 cycles, 80 cycles], standing: assumed, source: instructions}
  mac: {value: 12 cycles, range: [6 cycles, 80 cycles], standing: assumed, source: instructions}
  neuron_update: {value: 90 cycles, range: [30 cycles, 600 cycles], standing: assumed, source: instructions}
  active_update: {value: 0 cycles, range: [0 cycles, 40 cycles], standing: assumed, source: instructions}
  spike: {value: 20 cycles, range: [10 cycles, 160 cycles], standing: assumed, source: instructions}
  packet_send: {value: 20 cycles, range: [10 cycles, 160 cycles], standing: assumed, source: instructions}
  packet_receive: {value: 50 cycles, range: [20 cycles, 400 cycles], standing: assumed, source: instructions}
  hop_x: {value: 5 cycles, range: [3 cycles, 20 cycles], standing: assumed, source: recalled}
  hop_y: {value: 5 cycles, range: [3 cycles, 20 cycles], standing: assumed, source: recalled}
  link_x: {value: 1 cycle, range: [1 cycle, 4 cycles], standing: assumed, source: guess}
  link_y: {value: 1 cycle, range: [1 cycle, 4 cycles], standing: assumed, source: guess}
  inject: {value: 1 cycle, range: [1 cycle, 4 cycles], standing: assumed, source: guess}
  eject: {value: 1 cycle, range: [1 cycle, 4 cycles], standing: assumed, source: guess}
  input_packet: {value: 20 cycles, range: [4 cycles, 400 cycles], standing: assumed, source: guess}
  output_packet: {value: 20 cycles, range: [4 cycles, 400 cycles], standing: assumed, source: guess}
  chip_hop: {value: 100 cycles, range: [40 cycles, 400 cycles], standing: assumed, source: guess}
  chip_link: {value: 20 cycles, range: [4 cycles, 100 cycles], standing: assumed, source: guess}

power:
  idle: {value: 0.5 W, range: [0.1 W, 2 W], standing: assumed, source: a guess below the 2 to 5 W that open-neuromorphic.org gives for a working chip}
