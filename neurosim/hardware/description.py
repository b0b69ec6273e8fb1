"""A chip written out: each key's value, a YAML file that stands alone, and a JSON Schema for editors."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, get_args

import yaml
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from neurosim.common.files import PathLike, write_whole
from neurosim.common.messages import public
from neurosim.hardware.chip import FORMAT_VERSION, Chip, SourcedFigure, Standing
from neurosim.hardware.event_kinds import kinds
from neurosim.hardware.loader import COST_SECTIONS, FIELDS, load_hardware, presets


@public()
def describe_hardware(
    source: PathLike | Chip, settings: Mapping[str, object] | None = None
) -> dict[str, SourcedFigure]:
    """Every key that has a value after `extends` and `settings`. One that was left out has the source 'default'."""
    chip = load_hardware(source, settings)
    defaults = {key: attrgetter(key)(chip) for key in FIELDS if key not in chip.figures}
    shown = {
        key: SourcedFigure(value=as_text(value), source="default")
        for key, value in defaults.items()
        if _set(key, value)
    }
    shown |= chip.figures
    return {key: shown[key] for key in FIELDS if key in shown}


def _set(key: str, value: object) -> bool:
    """An absent limit is no limit, but an absent cost is no figure."""
    return value != "" and (value is not None or ("." in key and not key.startswith((*COST_SECTIONS, "ann."))))


def as_text(value: Any) -> str:
    """A figure's value or range as it would be typed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return "unlimited" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def unknown_prices(chip: Chip) -> list[str]:
    prices = [key for key in chip.figures if key.startswith("energy.") or key == "power.idle"]
    return [key for key in prices if attrgetter(key)(chip) is None]


@public()
def check_hardware(source: PathLike | Chip, settings: Mapping[str, object] | None = None) -> list[str]:
    """Raise an `InputError` at a fault. Otherwise give remarks on what will weaken the chip's results."""
    chip = load_hardware(source, settings)
    costs = {
        key: figure
        for key, figure in chip.figures.items()
        if key.startswith(COST_SECTIONS) and attrgetter(key)(chip) is not None
    }
    remarks = {
        "Unknown, as is the energy of a run that needs one, until 'neurosim hw calibrate'": unknown_prices(chip),
        "Without a standing, so not counted as assumed": [key for key, figure in costs.items() if not figure.standing],
        "Assumed, but without a range": [key for key, f in costs.items() if f.standing == "assumed" and not f.range],
        "Rounded up to whole clock cycles": chip.rounded_times(),
    }
    return [f"{remark}: {', '.join(dict.fromkeys(keys))}." for remark, keys in remarks.items() if keys]


class _YamlBlock(dict[str, Any]):
    """A mapping with a line for each key."""


class _Dumper(yaml.SafeDumper):
    # The loader reads every scalar as text, so none needs quotes to keep its type.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    _YamlBlock, lambda dumper, block: dumper.represent_mapping("tag:yaml.org,2002:map", block, False)
)


def hardware_yaml(chip: Chip) -> str:
    """Every figure as it was given to `load_hardware`, with its source, standing and range, and no `extends`."""
    uses = Counter(figure.source for figure in chip.figures.values())
    shared = [source for source, n in uses.items() if source and n > 1]
    labels = {source: f"source_{i}" for i, source in enumerate(shared, start=1)}
    tree = _YamlBlock(format_version=str(FORMAT_VERSION))
    for key, figure in chip.figures.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, _YamlBlock()) if section else tree)[name] = _written(figure, labels)
    if labels:
        tree["sources"] = _YamlBlock({label: source for source, label in labels.items()})
    return yaml.dump(tree, Dumper=_Dumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6)


def save_hardware(hardware: Chip, path: PathLike, overwrite: bool = False) -> Path:
    return write_whole(Path(path), hardware_yaml(load_hardware(hardware)), overwrite)


def _written(figure: SourcedFigure, labels: Mapping[str, str]) -> Any:
    source = figure.source and labels.get(figure.source, figure.source)
    about = {"range": figure.range, "standing": figure.standing, "source": source}
    given = {name: text for name, text in about.items() if text}
    return {"value": figure.value} | given if given else figure.value


MEANINGS = {
    "name": "The chip's name; by default the file's.",
    "description": "One line about the chip.",
    "caveat": "A warning that every result repeats.",
    "evidence": "Whether the chip was built (silicon) or is a model; by default the standings of its prices tell.",
    "process": "The process node that its prices are for, such as 14 nm. It changes no price.",
    "clock": "A frequency or a period. Take a fine one, such as 0.1 ns, for an asynchronous chip.",
    "mesh.width": "One chip's tiles from west to east.",
    "mesh.height": "One chip's tiles from north to south.",
    "mesh.cores_per_tile": "The cores that share a router.",
    "chips.width": "Chips side by side, tiled into one larger mesh.",
    "chips.height": "Rows of chips, tiled into one larger mesh.",
    "core.max_neurons": "The neurons that a core holds.",
    "core.synapse_memory": "A core's memory for synapses.",
    "core.max_input_axons": "The neurons that may send to a core.",
    "core.max_output_axons": "A core's pairs of one of its neurons and a target core.",
    "core.max_delay_steps": "The longest delay of a synapse.",
    "core.shared_kernels": "Whether a core stores a convolution as a kernel, and not as sparse synapses.",
    "core.pooling": "source: a layer behind a pool stores its trained weights. expand: one for each unpooled input.",
    "core.max_fan_in": "The synapses into one neuron.",
    "core.max_fan_out": "The synapses out of one neuron.",
    "core.max_target_cores": "The cores that one neuron reaches.",
    "core.synapses_read": "What a packet costs: the stored synapses it reaches, the nonzero ones, or all neurons.",
    "core.synapse_storage": "Whether weights are stored densely or as sparse lists, or which of the two is chosen.",
    "core.max_sparse_density": "The share of non-zero weights up to which a sparse list is the cheaper form.",
    "core.shared_unit": "Whether one unit serves both neurons and synapses.",
    "core.whole_layers": "Whether each layer takes exactly one core.",
    "core.power_of_two": "Whether maps, kernels and channels are rounded up to powers of two in memory.",
    "core.variants": "Cores with other limits, numbered by x, then y, then core.",
    "core.max_thresholds": "The different thresholds that a core's neurons may have.",
    "core.max_decays": "The different settings of decays and refractory period that a core's neurons may have.",
    "core.delay_slots": "The steps of input that each neuron of a full core can hold. Longer delays cost neurons.",
    "core.shared_axon_channels": "The channels that share one output axon into a convolution. More need two axons.",
    "core.short_branches": "Whether a shortcut's spikes are delayed, arrive early, or are untimed, with no steps.",
    "core.reservoir": "Whether the readout is a layer apart, and its and the inputs' weights are full matrices.",
    "core.aliases": "Whether a hidden neuron's spikes can be copied onto the output of one other.",
    "core.closed_loop": "Whether every spiking neuron takes an input axon of its core, once any feeds another.",
    "core.loops": "Whether layers may be recurrent.",
    "core.weight_signs": "Whether a source's signs are free, take two axons, or are cut down to the stronger one.",
    "rows.word": "Keep a row of synapses for each input axon, in words of this width. With none, there are no rows.",
    "rows.block_synapses": "The most synapses in a block of a row. Each block starts a new word.",
    "rows.block_header": "The width of a block's header.",
    "rows.min_index": "The narrowest index. It widens with the core's neurons, up to bits.synapse_index.",
    "rows.kernel_offsets": "The offsets that an axon may add to the indices of a kernel's row, to share that row.",
    "layer.max_channels": "The channels of a layer.",
    "layer.max_kernel_side": "The longer side of a kernel.",
    "layer.max_input_side": "The longer side of a convolution's input.",
    "layer.max_output_side": "The longer side of a convolution's output.",
    "layer.max_padding": "The padding of a convolution.",
    "layer.max_dilation": "The dilation of a convolution.",
    "layer.strides": "The strides that a convolution may have.",
    "layer.pool_sides": "The sides that a pooling window may have.",
    "layer.one_convolution": "Whether each layer is one convolution, its neurons and then pools, even a dense layer.",
    "layer.square_windows": "Whether kernels and pools must be square, and pools must tile the map.",
    "bits.weight": "The width of a weight.",
    "bits.potential": "The width of a neuron's state.",
    "bits.synapse_index": "The width of the index that is stored with each sparse synapse.",
    "bits.fraction": "The state's bits below a threshold's lowest.",
    "bits.weight_shift": "How far a layer's weights may be shifted left into the state.",
    "bits.decay": "The width of a decay factor.",
    "bits.bias": "The width of a bias's mantissa.",
    "neuron.arithmetic": "Whether the state is an integer or a float.",
    "neuron.reset": "What a spike does to the potential: one rule, or a list of those that the chip offers.",
    "neuron.max_spikes": "The spikes of one neuron in one step.",
    "neuron.real_values": "Whether a packet can carry a real value.",
    "neuron.graded_spikes": "Whether a neuron's spikes of one step travel as one packet.",
    "neuron.max_refractory_steps": "The longest refractory period, on a chip that has one.",
    "neuron.compare": "How the potential is compared with the threshold.",
    "neuron.leak": "multiply and round towards zero; shift: subtract v >> k, and at least 1; or only a constant.",
    "neuron.current": "Whether there is a synaptic current, and when it decays.",
    "neuron.overflow": "What a potential does past its width.",
    "neuron.current_overflow": "What a synaptic current does past its width.",
    "neuron.features": "The further behaviours that the neuron has.",
    "neuron.second_compartment": "The behaviours that take two of a core's neurons and a synapse between them.",
    "neuron.bias": "Whether a neuron can have a constant input.",
    "neuron.signed_potential": "Whether a potential can fall below 0.",
    "neuron.single_spikes": "Whether a neuron can be held to one spike in a step.",
    "neuron.loop_weights": "Whether a bursting loop's weights make up for a current that decays before it acts.",
    "neuron.max_pool": "Whether a core can take a maximum over what arrives in a step.",
    "noc.buffer_packets": "The size of each router input and of each core's inbox.",
    "noc.multicast": "Whether a spike is one packet, which branches along its XY tree.",
    "io.input_tile": "[x, y] of the input port.",
    "io.output_tile": "[x, y] of the output port. With none, outputs send no packet.",
    "io.max_inputs": "The input channels.",
    "io.max_outputs": "The output channels.",
    "io.max_input_spikes": "The spikes of one input channel in one step.",
    "io.max_output_spikes": "The spikes of one output channel in one step.",
    "io.input_currents": "Whether the host can write a real input into the neurons' biases.",
    "io.reads_potentials": "Whether the host can read the potentials of a layer that does not spike.",
    "sync.barrier": "The time that ends each step, or a table from the number of tiles in use to that time.",
    "sync.tick": "A fixed length for each step, or none.",
    **{f"energy.{kind.key}": f"The energy for {kind.meaning}." for kind in kinds()},
    **{f"time.{kind.key}": f"The time for {kind.meaning}." for kind in kinds()},
    "time.link_x": "How long a packet keeps an east-west link busy.",
    "time.link_y": "How long a packet keeps a north-south link busy.",
    "time.chip_link": "How long a packet keeps a link between chips busy.",
    "time.readout_op": "With core.reservoir, the time for each readout weight that a spike reaches.",
    "time.readout_update": "With core.reservoir, the time for each readout neuron in each step, with its firing.",
    "time.input_channel": "The time to look at each input channel in each step.",
    "time.inject": "The latency from a core to its router.",
    "time.eject": "The latency from a router to a core.",
    "power.idle": "One chip's idle power.",
    "power.per_cycle": "One chip's energy for each cycle of the clock.",
    "sram.reference_size": "The size of the memory that energy_per_bit is given for.",
    "sram.energy_per_bit": "The energy to read or write a bit, on top of the energy section.",
    "sram.size_exponent": "A bit's energy grows as its memory's size to this power.",
    "sram.leakage_per_bit": "The idle power of a stored bit, on top of power.idle.",
    "sram.area_per_bit": "The area of a stored bit, on top of area.core.",
    "sram.packet_size": "The size of a packet in a queue.",
    "area.core": "The area of a core, with its share of a router.",
    "ann.evidence": "Whether the ANN accelerator was built (silicon) or is a model; by default its prices tell.",
    "ann.process": "The process node that the ANN accelerator's prices are for.",
    "ann.scaled_to": "Another node to scale its prices to.",
    "ann.process_exponent": "Its dynamic energy scales as ann.scaled_to over ann.process, to this power.",
    "ann.weight_bits": "The width of an ANN's weight, or chip for bits.weight.",
    "ann.activation_bits": "The width of an ANN's activation, or chip for bits.weight.",
    "ann.accumulator_bits": "The width of a partial sum.",
    "ann.multiply": "The energy of an 8-bit by 8-bit multiply. It scales with both widths.",
    "ann.add": "The energy of a 32-bit add. It scales with the accumulator's width.",
    "ann.register_per_bit": "The energy to read or write a bit of a register.",
    "ann.sram_per_bit": "The energy to read or write a bit of an SRAM of the reference size.",
    "ann.sram_reference_size": "The size of the memory that sram_per_bit is given for.",
    "ann.sram_size_exponent": "A bit's energy grows as its memory's size to this power.",
    "ann.overhead": "A factor on the dynamic energy, for control and clock.",
    "ann.weight_memory": "The size of a bank of weights, or chip for core.synapse_memory.",
    "ann.activation_memory": "The size of a bank of activations.",
    "ann.weight_reuse": "The most MACs that one read of a weight serves.",
    "ann.activation_reuse": "The most MACs that one read of an activation serves.",
    "ann.skips_zeros": "Whether a zero activation costs no arithmetic and no weight.",
    "ann.nonzero_activations": "The share of the hidden activations that is not zero.",
    "ann.nonzero_inputs": "The share of the network's inputs that is not zero. If it is assumed, a run measures it.",
    "ann.idle": "The accelerator's idle power, charged while it works or waits for the chip's tick.",
    "ann.mac_rate": "The MACs that it does in a second.",
    "ann.event_rate": "How often the ANN runs on steps of a known length, if nothing else tells.",
    "ann.rate": "How often the ANN runs on any input, whatever its kind.",
}

Schema = dict[str, Any]


class _Draft7(GenerateJsonSchema):
    """The draft that most editors read, in which a pair's items have another keyword."""

    def tuple_schema(self, schema: Any) -> Schema:
        made = super().tuple_schema(schema)
        return {"items" if keyword == "prefixItems" else keyword: part for keyword, part in made.items()}


def hardware_schema() -> Schema:
    """It judges keys, words and units. Missing keys, bounds and faults between keys are for `check_hardware`."""
    definitions: Schema = {}
    properties: Schema = {
        "format_version": {"description": "The version of this format.", "const": FORMAT_VERSION},
        "extends": {
            "description": "A preset, or a file relative to this one, that gives every key left out here.",
            "type": "string",
            "examples": presets(),
        },
        "sources": {
            "description": "Short names for sources, which a figure's source may use.",
            "type": "object",
            "additionalProperties": {"type": "string"},
        },
    }
    for key, field in FIELDS.items():
        adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
        value = adapter.json_schema(ref_template="#/definitions/{model}", schema_generator=_Draft7)
        definitions |= value.pop("$defs", {}) | {key: value}
        properties[key] = _value_or_figure(key)
        section, _, name = key.rpartition(".")
        if section:
            properties.setdefault(section, _only({}))["properties"][name] = {"$ref": f"#/properties/{key}"}
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A chip for neurosim"}
    return about | _only(properties) | {"definitions": definitions}


def _only(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value_or_figure(key: str) -> Schema:
    value = {"$ref": f"#/definitions/{key}"}
    figure = {
        "value": value,
        "range": {"description": "[low, high]", "type": "array", "items": value, "minItems": 2, "maxItems": 2},
        "standing": {"description": "How the value is known.", "enum": list(get_args(Standing))},
        "source": {"description": "Where it comes from, or a key of sources.", "type": ["string", "number"]},
    }
    return {"description": MEANINGS.get(key, ""), "anyOf": [value, _only(figure) | {"required": ["value"]}]}
