# The accelerator that runs the same network as an ANN. Every chip starts from these keys.
format_version: 1

sources:
  horowitz: Horowitz, ISSCC 2014 (45 nm, 0.9 V), as quoted in github.com/stillwater-sc/esim
  sram: >-
    scaled from the 8 KB, 32 KB and 1 MB of Horowitz, ISSCC 2014 (10, 20 and 100 pJ), as quoted in
    github.com/stillwater-sc/esim. That an access is 64 bits is recalled.
  eyeriss: a register access costs about one MAC, as recalled of Eyeriss (Chen et al., ISCA 2016)
  int8: the usual width of an edge accelerator
  choice: a design choice
  guess: a round guess
  unmeasured: a round guess; neurosim does not run the ANN, so measure this on yours

ann:
  process: {value: 45 nm, standing: specified, source: horowitz}
  process_exponent: {value: 1, range: [0.5, 1.5], standing: assumed, source: guess}

  weight_bits: {value: 8 bit, standing: assumed, source: int8}
  activation_bits: {value: 8 bit, standing: assumed, source: int8}
  accumulator_bits: {value: 24 bit, standing: assumed, source: choice}

  multiply: {value: 0.2 pJ, range: [0.1 pJ, 0.4 pJ], standing: assumed, source: horowitz}
  add: {value: 0.1 pJ, range: [0.05 pJ, 0.2 pJ], standing: assumed, source: horowitz}
  register_per_bit: {value: 0.03 pJ, range: [0.01 pJ, 0.06 pJ], standing: assumed, source: eyeriss}
  sram_per_bit: {value: 0.3125 pJ, range: [0.15 pJ, 0.625 pJ], standing: assumed, source: sram}
  sram_reference_size: {value: 32 KiB, standing: assumed, source: sram}
  sram_size_exponent: {value: 0.47, standing: assumed, source: sram}
  overhead: {value: 1, range: [1, 2], standing: assumed, source: "a guess: control and clock may cost as much again"}

  weight_memory: {value: 128 KiB, standing: assumed, source: choice}
  activation_memory: {value: 32 KiB, standing: assumed, source: choice}
  weight_reuse: {value: 16, range: [4, 64], standing: assumed, source: choice}
  activation_reuse: {value: 16, range: [4, 64], standing: assumed, source: choice}

  skips_zeros: {value: true, standing: assumed, source: choice}
  nonzero_activations: {value: 0.5, range: [0.2, 1], standing: assumed, source: unmeasured}
  nonzero_inputs: {value: 1, range: [0.1, 1], standing: assumed, source: a run replaces it with the share in its data}

  idle: {value: 10 mW, range: [1 mW, 30 mW], standing: assumed, source: guess}
  mac_rate: {value: 32 GHz, standing: assumed, source: a choice of 64 MACs in each cycle of 500 MHz}

  event_rate: {value: 30 Hz, standing: assumed, source: "a choice: the frame rate of video"}
