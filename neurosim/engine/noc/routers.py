"""The routers and their endpoints, exact to the cycle, visiting only the cycles in which a router grants a packet.

The rules, which a cycle-by-cycle twin in the tests follows literally:

- Each router input, and each core's inbox, is a queue of `capacity` packets. A slot is taken when the packet
  is granted, and can be taken again from the cycle after the packet leaves.
- A queue releases at most one packet per cycle, its oldest, once that has arrived.
- An output grants when its link is free and the queue behind it has a slot. It takes the waiting inputs in
  turn, starting after the one that it last granted.
- A multicast packet asks for every branch of its XY tree. They are granted one by one, and it leaves after the last.
- A sender whose queue is full stalls, and all its later work moves back.
- A receiver takes a packet from its inbox as soon as it has finished the one before. A unit that also
  sends does so only when its walk is stalled or done.

Every effect lands in a later cycle than its cause, so the order of events within a cycle cannot matter.
"""

import numpy as np

from neurosim.common.arrays import Records
from neurosim.engine.jit import inlined, kernel, trailing_zeros, u32
from neurosim.engine.jit.vectors import select
from neurosim.engine.noc.mesh import (
    FIRST_LOCAL,
    RouterMesh,
    advance_to_front,
    branch,
    bring_forward,
    enqueue,
    link,
    never,
    reopen,
    reschedule,
    shut_if,
)

# The ends of the mesh: a core's sending and receiving.
#
# With two units, both sides' times follow by arithmetic and need no events. One shared unit has events of its own.


@inlined
def send_next(mesh: RouterMesh, packets: Records, sender: np.void, now: int) -> None:
    """Put a separate neuron unit's next packet at the front of its queue, which the one before left `now`."""
    index, sent = sender["unsent"], sender["sent"]
    if sent:
        # Counted by packet, not by delivery, so that the one a whole queue back can be found.
        packets[u32(sender["first"] + sent - 1)]["left"] = now
    if index == sender["end"]:
        return
    made = packets[index]["time"] + sender["stalled"]
    if sent >= mesh.capacity:
        wait = max(0, packets[u32(sender["first"] + sent - mesh.capacity)]["left"] + 1 - made)
        sender["stalled"] += wait
        sender["stalls"] += wait > 0
        made += wait
    sender["unsent"], sender["sent"] = packets[index]["end"], sent + 1
    advance_to_front(mesh, packets, mesh.ports[sender["port"]], index, max(made + mesh.inject, now + 1))


@inlined
def receive(mesh: RouterMesh, packets: Records, output: np.void, index: int) -> None:
    packet = packets[index]
    receiver = mesh.endpoints[packet["target"]]
    link(packets, receiver, index, receiver["count"] == 0)
    receiver["count"] += 1
    receiver["received"] += packet["work"]
    if mesh.shared_unit:
        wake(mesh, packet["target"], packet["time"])
        shut_if(mesh, output, receiver["count"] == mesh.capacity)
        return
    packet["time"] = max(packet["time"], receiver["received_until"])
    receiver["received_until"] = packet["time"] + packet["work"]
    if receiver["count"] == mesh.capacity:
        oldest = packets[receiver["head"]]
        output["open"] = max(output["open"], oldest["time"] + 1)
        receiver["head"] = oldest["next"]
        receiver["count"] -= 1


@inlined
def wake(mesh: RouterMesh, endpoint: int, cycle: int) -> None:
    bring_forward(mesh, len(mesh.ports) + endpoint, max(cycle, mesh.endpoints[endpoint]["free"]))


@inlined
def work(mesh: RouterMesh, packets: Records, unit: np.void, now: int) -> int:
    """A shared unit sends if it can, and else serves an arrival. Returns the cycle of its next event."""
    queue = mesh.ports[unit["port"]]
    while unit["free"] <= now:
        just_released = queue["released"] == now
        if unit["unsent"] < unit["end"] and queue["count"] + just_released < mesh.capacity:
            _send(mesh, packets, unit, now)
        elif unit["count"] and packets[unit["head"]]["time"] <= now:
            oldest = packets[unit["head"]]
            if unit["count"] == mesh.capacity:
                reopen(mesh, unit["port"], now + 1)
            oldest["time"], unit["head"], unit["count"] = now, oldest["next"], unit["count"] - 1
            unit["free"] = unit["received_until"] = now + oldest["work"]
        elif just_released and unit["unsent"] < unit["end"]:
            return now + 1
        else:
            return int(packets[unit["head"]]["time"]) if unit["count"] else never(mesh)
    return int(unit["free"])


@inlined
def _send(mesh: RouterMesh, packets: Records, unit: np.void, now: int) -> None:
    index = unit["unsent"]
    unit["stalls"] += now > unit["made"]
    unit["stalled"] += now - unit["made"]
    unit["unsent"] = packets[index]["end"]
    next_made = packets[unit["unsent"]]["time"] if unit["unsent"] < unit["end"] else unit["busy"]
    unit["free"] = unit["made"] = next_made + unit["stalled"]
    packets[index]["time"] = now + mesh.inject
    enqueue(mesh, packets, mesh.ports[unit["port"]], index)


@kernel
def route(mesh: RouterMesh, packets: Records) -> tuple[int, int]:
    """Carry one step's packets. Returns the cycle in which the last unit finishes, and the deliveries made.

    Afterwards a delivery's `time` is the cycle in which its receiver took it.
    """
    _start(mesh, packets)
    delivered = 0
    while mesh.agenda[1] >> mesh.index_bits < never(mesh):
        now, index = mesh.agenda[1] >> mesh.index_bits, u32(mesh.agenda[1] & ((1 << mesh.index_bits) - 1))
        if index < len(mesh.ports):
            output = mesh.ports[index]
            _grant(mesh, packets, output, now)
            delivered += output["number"] >= FIRST_LOCAL
            next_event = max(output["open"], output["earliest"])
        else:
            next_event = work(mesh, packets, mesh.endpoints[index - len(mesh.ports)], now)
        reschedule(mesh, index, next_event)
    finish = 0
    for index in range(len(mesh.endpoints)):
        endpoint = mesh.endpoints[index]
        finish = max(finish, endpoint["busy"] + endpoint["stalled"], endpoint["received_until"])
    return finish, delivered


@inlined
def _start(mesh: RouterMesh, packets: Records) -> None:
    """Empty the mesh and reset its arbiters, so that no step depends on another."""
    mesh.agenda[:] = never(mesh) << mesh.index_bits
    for index in range(len(mesh.ports)):
        port = mesh.ports[index]
        port["count"] = port["turn"] = port["open"] = port["requests"] = 0
        port["earliest"], port["released"] = never(mesh), -1
    for index in range(len(mesh.endpoints)):
        unit = mesh.endpoints[index]
        unit["count"] = unit["sent"] = unit["stalls"] = unit["stalled"] = unit["received"] = unit["received_until"] = 0
        unit["unsent"], unit["free"] = unit["first"], unit["busy"]
        if unit["end"] > unit["first"]:
            mesh.ports[unit["port"]]["endpoint"] = index
            if mesh.shared_unit:
                unit["free"] = unit["made"] = packets[unit["first"]]["time"]
                wake(mesh, index, 0)
            else:
                send_next(mesh, packets, unit, -1)


@inlined
def _grant(mesh: RouterMesh, packets: Records, output: np.void, now: int) -> None:
    queue = mesh.ports[_arbitrate(mesh, output, now)]
    packet = branch(mesh, packets, queue, output["number"])
    output["open"] = now + output["interval"]
    packets[packet]["time"] = now + output["latency"]
    queue["branches"] -= 1
    if not queue["branches"]:
        _release(mesh, packets, queue, now)
    if output["number"] >= FIRST_LOCAL:
        receive(mesh, packets, output, packet)
        return
    downstream = mesh.ports[output["downstream"]]
    enqueue(mesh, packets, downstream, packet)
    shut_if(mesh, output, downstream["count"] == mesh.capacity)


@inlined
def _arbitrate(mesh: RouterMesh, output: np.void, now: int) -> int:
    """Choose an input, and withdraw its request."""
    winners = requests = output["requests"]
    earliest = never(mesh)
    if requests & (requests - 1):
        winners, others = 0, requests
        while others:
            number = trailing_zeros(others)
            others &= others - 1
            eligible = mesh.ports[u32(output["router"] + number)]["eligible"]
            winners |= (eligible <= now) << number
            earliest = min(earliest, select(eligible > now, eligible, never(mesh)))
        earliest = select(winners & (winners - 1) != 0, now, earliest)
        next_in_turn = winners >> output["turn"] << output["turn"]
        winners = select(next_in_turn != 0, next_in_turn, winners)
    number, output["earliest"] = trailing_zeros(winners), earliest
    output["requests"], output["turn"] = requests ^ (1 << number), number + 1
    return u32(output["router"] + number)


@inlined
def _release(mesh: RouterMesh, packets: Records, queue: np.void, now: int) -> None:
    """The oldest packet has left a router's input."""
    if queue["number"] < FIRST_LOCAL:
        if queue["count"] == mesh.capacity:
            reopen(mesh, queue["upstream"], now + 1)
    elif mesh.shared_unit:
        queue["released"] = now
        wake(mesh, queue["endpoint"], now + 1)
    else:
        send_next(mesh, packets, mesh.endpoints[queue["endpoint"]], now)
        return
    queue["count"] -= 1
    if queue["count"]:
        oldest = queue["head"]
        queue["head"] = packets[oldest]["next"]
        advance_to_front(mesh, packets, queue, oldest, max(packets[oldest]["time"], now + 1))
