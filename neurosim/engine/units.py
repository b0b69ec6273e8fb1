"""The ends of the mesh: a core's sending and receiving.

With two units, both sides' times follow by arithmetic and need no events. One shared unit has events of its own.
"""

import numpy as np

from neurosim.arrays import Records
from neurosim.engine.jit import inlined, u32
from neurosim.engine.mesh import Mesh, bring_forward, never
from neurosim.engine.queues import advance_to_front, enqueue, link, reopen, shut_if


@inlined
def send_next(mesh: Mesh, packets: Records, sender: np.void, now: int) -> None:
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
def receive(mesh: Mesh, packets: Records, output: np.void, index: int) -> None:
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
def wake(mesh: Mesh, endpoint: int, cycle: int) -> None:
    bring_forward(mesh, len(mesh.ports) + endpoint, max(cycle, mesh.endpoints[endpoint]["free"]))


@inlined
def work(mesh: Mesh, packets: Records, unit: np.void, now: int) -> int:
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
def _send(mesh: Mesh, packets: Records, unit: np.void, now: int) -> None:
    index = unit["unsent"]
    unit["stalls"] += now > unit["made"]
    unit["stalled"] += now - unit["made"]
    unit["unsent"] = packets[index]["end"]
    next_made = packets[unit["unsent"]]["time"] if unit["unsent"] < unit["end"] else unit["busy"]
    unit["free"] = unit["made"] = next_made + unit["stalled"]
    packets[index]["time"] = now + mesh.inject
    enqueue(mesh, packets, mesh.ports[unit["port"]], index)
