"""The mesh, exact to the cycle, visiting only the cycles in which a router grants a packet.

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

from neurosim.arrays import Records
from neurosim.engine.jit import inlined, kernel, trailing_zeros, u32
from neurosim.engine.lanes import either
from neurosim.engine.mesh import FIRST_LOCAL, Mesh, never, reschedule
from neurosim.engine.queues import advance_to_front, branch, enqueue, reopen, shut_if
from neurosim.engine.units import receive, send_next, wake, work


@kernel
def route(mesh: Mesh, packets: Records) -> tuple[int, int]:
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
def _start(mesh: Mesh, packets: Records) -> None:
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
def _grant(mesh: Mesh, packets: Records, output: np.void, now: int) -> None:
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
def _arbitrate(mesh: Mesh, output: np.void, now: int) -> int:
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
            earliest = min(earliest, either(eligible > now, eligible, never(mesh)))
        earliest = either(winners & (winners - 1) != 0, now, earliest)
        next_in_turn = winners >> output["turn"] << output["turn"]
        winners = either(next_in_turn != 0, next_in_turn, winners)
    number, output["earliest"] = trailing_zeros(winners), earliest
    output["requests"], output["turn"] = requests ^ (1 << number), number + 1
    return u32(output["router"] + number)


@inlined
def _release(mesh: Mesh, packets: Records, queue: np.void, now: int) -> None:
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
