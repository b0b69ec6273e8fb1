"""Whether a network fits, by neurosim and by the vendors' own tools."""

from importlib.metadata import version

from ..page import paragraphs, table

NETWORKS = 200
TIMED = 60

METHODS = """\
- **Loihi.** The networks are dense, recurrent, sparse or convolutional, or have many thresholds and decays. In the
  first row, each is cut into blocks of neurons that roughly fill a core. nengo-loihi splits its own synapses and axons
  into the same blocks, and its `validate_block` and `validate_core` judge each core. The compared figures are each
  core's neurons, bits, input axons and output axons. In the second row, neurosim's mapper gets only as many cores as
  fuller blocks would take. nengo-loihi then judges the mapper's cores, or those blocks if the mapper refuses.
- **Speck.** The models fill the neuron or kernel memories, end in a dense layer, have about nine layers, or vary the
  order of their layers. Sinabs makes a `DynapcnnNetwork` of each and maps it to cores, and neurosim imports the same
  model with `from_torch`. The compared figures are each layer's words of neuron memory and of kernel memory.
- **Xylo.** The networks have about 1,000 hidden neurons, 16 inputs and 8 outputs, a fan-out of 64 or 32,000 recurrent
  weights, or they vary the layout. Rockpool's `mapper` judges them, and its warning of too many inputs counts as a
  refusal."""

UNCHECKED = """\
- SynSense's closed library `samna`, which checks a finished configuration, is replaced by a mock. So Speck's limits on
  sides, strides, padding, pools and channels, and its two targets for each core, rest on Sinabs' manual alone. Xylo's
  fan-out of 64 and its 32,000 recurrent weights rest on Rockpool's manual, and the comparison applies those two limits
  to the matrix that Rockpool's mapper returns.
- nengo-loihi has no synaptic delays, so the neurons and bits that a delay costs are unchecked. Its builder marks a
  sparse matrix as dense, which would leave out the indices, so the comparison marks it as sparse.
- The other presets are not compared with a vendor's tool. ODIN's rules come from its manual, and TrueNorth's and
  Tianjic's from papers. Loihi 2's format of synapses is not public, so `loihi2` has no `rows` section."""

DIFFERENCES = """\
- nengo-loihi allows a core 16 formats of synapses, wants thresholds above 0, and gives a core one floor for its
  potentials. neurosim checks none of that. nengo-loihi also stores a row of synapses only once if it happens to equal
  another, which neurosim does not.
- In neurosim, a shared axon of up to 32 channels takes one output axon, as SANA-FE's hand mapping of the gesture
  network needs. nengo-loihi then also wants offsets that are multiples of 4. That depends on the order of a core's
  neurons, and neurosim does not check it.
- Sinabs and Rockpool refuse a neuron that their chip lacks. neurosim runs the nearest one, and shows the loss.
- Rockpool's mapper takes only one layer of weights from the inputs. The chip's input matrix reaches every hidden
  neuron, so neurosim allows more.
- Sinabs pools an input only if it has one or two channels, as the camera's does. neurosim takes any input to arrive
  already pooled."""


def _row(chip, tool, verdicts, has_figures=True):
    accepted = sum(verdict.theirs for verdict in verdicts)
    agreeing = sum(verdict.agree for verdict in verdicts)
    equal = sum(verdict.same_figures for verdict in verdicts) if has_figures else ""
    return chip, f"{tool} {version(tool)}", accepted, len(verdicts) - accepted, agreeing, equal


def section(_cases):
    # Imported late, as each needs its vendor's package.
    from . import loihi, speck, xylo

    seeds = range(NETWORKS)
    on_xylo = [xylo.compare(seed) for seed in seeds]
    rows = [
        _row("`loihi`, given blocks", "nengo-loihi", [loihi.compare(seed) for seed in seeds]),
        _row("`loihi`, the mapper", "nengo-loihi", [loihi.compare_mapper(seed) for seed in seeds], has_figures=False),
        _row("`speck`", "sinabs", [speck.compare(seed) for seed in seeds]),
        _row("`xylo`", "rockpool", on_xylo, has_figures=False),
    ]
    fitting = [seed for seed in seeds[:TIMED] if on_xylo[seed].theirs and on_xylo[seed].ours]
    timed = [xylo.cycles(seed) for seed in fitting if not xylo.Case(seed).has_shortcut]
    worst = max(abs(ours / theirs - 1) for theirs, ours in timed)
    return paragraphs(
        f"""neurosim and a vendor's own tool each judge whether a network fits. Each row has {NETWORKS} seeded networks,
        which are drawn near the chip's limits.""",
        table(("Chip", "Tool", "The tool accepts", "The tool refuses", "Same verdict", "Same figures"), rows),
        METHODS,
        f"""On {len(timed)} of the networks that fit Xylo and have no shortcut, a sample's cycles are within
        {100 * worst:.2f} % of Rockpool's `cycles_model` for the same spikes. The difference arises because neurosim
        rounds each input event up to whole cycles, and gives the ports a few cycles. The cycles of a shortcut that
        Xylo runs as an alias are not compared.""",
        "These rules are not checked:",
        UNCHECKED,
        "neurosim differs from the tools in these ways:",
        DIFFERENCES,
    )
