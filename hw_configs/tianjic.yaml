format_version: 1
name: tianjic
description: Tianjic (28 nm), 156 cores for spikes or 8-bit activations. Its energy is unknown.
caveat: >-
  Tianjic fills a core's 256 x 256 crossbar only where neurons share weights. Here each synapse has its own, in all of the
  core's 22 KB, so a convolution takes more cores than it may need. Most of the neuron model is assumed.

sources:
  survey: >-
    Pei et al., Nature 572, 2019, as reported in IEEE Circuits and Systems Magazine, Q2 2022, p. 24
    (nxtbook.com/nxtbooks/ieee/circuitsandsystems_2022Q2)
  overview: open-neuromorphic.org/neuromorphic-computing/hardware/tianjic-tsinghua-university
  recalled: recalled from Pei et al., Nature 572, 2019
  all_in: only the whole chip's peak efficiency is public, about 650 GSOPS/W, which is no price for an event
  row: a packet only marks its axon; each update then sums 256 weights on 16 multipliers, as recalled
  corner: a corner of the mesh
  guess: no public figure; a round guess

evidence: {value: silicon, standing: specified, source: the chip was built}
process: {value: 28 nm, standing: specified, source: Pei et al. (Nature 572) by way of public reading notes}
clock: {value: 300 MHz, standing: specified, source: survey}

mesh:
  width: {value: 12, standing: assumed, source: recalled}
  height: {value: 13, standing: assumed, source: recalled}
  cores_per_tile: {value: 1, standing: assumed, source: recalled}

core:
  max_neurons: {value: 256, standing: specified, source: survey}
  synapse_memory: {value: 22 KiB, range: [8 KiB, 22 KiB], standing: assumed, source: "all of a core's SRAM, whose 32 sets of 256 weights are the low end; IEEE Circuits and Systems Magazine, Q2 2022, p. 24"}
  max_input_axons: {value: 256, standing: specified, source: survey}
  max_output_axons: {value: unlimited, standing: assumed, source: "routers relay a packet to further cores, as recalled"}
  max_delay_steps: {value: 1, range: [1, 16], standing: assumed, source: no delay memory is documented}
  shared_kernels: {value: false, standing: assumed, source: a crossbar holds every synapse}
  pooling: {value: expand, standing: assumed, source: a crossbar holds every synapse}

bits:
  weight: {value: 8 bit, standing: assumed, source: recalled}
  potential: {value: 24 bit, range: [16 bit, 25 bit], standing: assumed, source: guess}
  synapse_index: {value: 0 bit, standing: assumed, source: a crossbar holds every synapse}
  decay: {value: 8 bit, range: [4 bit, 12 bit], standing: assumed, source: guess}

neuron:
  arithmetic: {value: integer, standing: assumed, source: recalled}
  reset: {value: zero, standing: assumed, source: recalled}
  max_spikes: {value: 1, standing: assumed, source: recalled}
  real_values: {value: true, standing: specified, source: overview}
  leak: {value: multiply, standing: assumed, source: its neuron is described as a LIF; the arithmetic is not public}
  current: {value: none, standing: assumed, source: its neuron is described as a LIF; the arithmetic is not public}

noc:
  buffer_packets: {value: 4, range: [1, 16], standing: assumed, source: guess}
  multicast: {value: true, standing: assumed, source: "routers relay a packet to further cores, as recalled"}

io:
  input_tile: {value: [0, 0], standing: assumed, source: corner}
  output_tile: {value: [0, 0], standing: assumed, source: corner}

sync:
  barrier: {value: 0 cycles, range: [0 cycles, 0 cycles], standing: assumed, source: "the phase is fixed, as recalled"}
  tick: {value: 5050 cycles, standing: specified, source: survey}

energy:
  dense_op: {value: unknown, standing: assumed, source: all_in}
  sparse_op: {value: unknown, standing: assumed, source: all_in}
  conv_op: {value: unknown, standing: assumed, source: all_in}
  mac: {value: unknown, standing: assumed, source: all_in}
  neuron_update: {value: unknown, standing: assumed, source: all_in}
  active_update: {value: unknown, standing: assumed, source: all_in}
  spike: {value: unknown, standing: assumed, source: all_in}
  packet_send: {value: unknown, standing: assumed, source: all_in}
  packet_receive: {value: unknown, standing: assumed, source: all_in}
  hop_x: {value: unknown, standing: assumed, source: all_in}
  hop_y: {value: unknown, standing: assumed, source: all_in}
  input_packet: {value: unknown, standing: assumed, source: all_in}
  output_packet: {value: unknown, standing: assumed, source: all_in}
  chip_hop: {value: unknown, standing: assumed, source: all_in}

time:
  dense_op: {value: 0 cycles, range: [0 cycles, 0 cycles], standing: assumed, source: row}
  sparse_op: {value: 0 cycles, range: [0 cycles, 0 cycles], standing: assumed, source: row}
  conv_op: {value: 0 cycles, range: [0 cycles, 0 cycles], standing: assumed, source: row}
  mac: {value: 0 cycles, range: [0 cycles, 0 cycles], standing: assumed, source: row}
  neuron_update: {value: 16 cycles, range: [1 cycle, 18 cycles], standing: assumed, source: row}
  active_update: {value: 0 cycles, range: [0 cycles, 1 cycle], standing: assumed, source: guess}
  spike: {value: 0 cycles, range: [0 cycles, 1 cycle], standing: assumed, source: guess}
  packet_send: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: guess}
  packet_receive: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: row}
  hop_x: {value: 3 cycles, range: [1 cycle, 6 cycles], standing: assumed, source: guess}
  hop_y: {value: 3 cycles, range: [1 cycle, 6 cycles], standing: assumed, source: guess}
  link_x: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: guess}
  link_y: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: guess}
  inject: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: guess}
  eject: {value: 1 cycle, range: [1 cycle, 2 cycles], standing: assumed, source: guess}
  input_packet: {value: 1 cycle, range: [1 cycle, 20 cycles], standing: assumed, source: guess}
  output_packet: {value: 1 cycle, range: [1 cycle, 20 cycles], standing: assumed, source: guess}
  chip_hop: {value: 30 cycles, range: [10 cycles, 100 cycles], standing: assumed, source: guess}
  chip_link: {value: 10 cycles, range: [2 cycles, 40 cycles], standing: assumed, source: guess}

power:
  idle: {value: unknown, standing: assumed, source: all_in}

area:
  core: {value: 0.0926 mm2, standing: specified, source: "14.44 mm2 for 156 cores; IEEE Circuits and Systems Magazine, Q2 2022, p. 24"}
