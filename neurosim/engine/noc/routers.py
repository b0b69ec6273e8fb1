"""The routers and their endpoints, exact to the cycle, visiting only the cycles in which a router grants a packet.

The rules, which a cycle-by-cycle twin in the tests follows literally:

- Each router input, and each core's inbox, is a queue of `capacity` packets. A slot is taken when the packet
  is granted, and can be taken again from the cycle after the packet leaves.
- A queue releases at most one packet per cycle, its oldest, once that has arrived.
- An output grants when its link is free and the queue behind it has a slot. It takes the waiting inputs in
  turn, starting after the one that it last granted.
- The two channels of a torus's link are outputs of their own, but either grant keeps the link busy. If both can grant,
  the one that did not grant last does. A sender puts its packets into the two channels of its port in turn.
- A torus's router allocates an output's channel and its switch side by side, on the speculation that one packet wins
  both (Peh and Dally, HPCA 2001). The channel goes to the waiting queues in turn, and the switch to their ports in
  turn. Where the two disagree, the winner of the channel crosses a cycle later, and keeps the link for that cycle.
- A multicast packet asks for every branch of its XY tree. They are granted one by one, and it leaves after the last.
- A sender whose queue is full stalls, and all its later work moves back.
- A receiver takes a packet from its inbox as soon as it has finished the one before. A unit that also
  sends does so only when its walk is stalled or done.

Every effect lands in a later cycle than its cause, so the order of events within a cycle cannot matter.
A `packet` below is the index of its first delivery.
"""

from neurosim.common.arrays import Records
from neurosim.engine.jit import i64, inlined, kernel, trailing_zeros, u32
from neurosim.engine.jit.vectors import select
from neurosim.engine.noc.agenda import END_OF_LINE, NEVER, bring_forward, take_line, tick_off
from neurosim.engine.noc.mesh import (
    Channel,
    Delivery,
    Endpoint,
    Output,
    Queue,
    RouterMesh,
    as_plain,
    is_plain,
    output_towards,
)


@kernel
def route_packets(mesh: RouterMesh, deliveries: Records) -> tuple[int, int]:
    """Carry one step's packets. Return the cycle in which the last unit finishes, and the deliveries made.

    Afterwards a delivery's `time` is the cycle in which its receiver took it.
    """
    _start_step(mesh, deliveries)
    n_delivered = _run_events(as_plain(mesh), deliveries) if is_plain(mesh) else _run_events(mesh, deliveries)
    finish = 0
    for index in range(len(mesh.endpoints)):
        endpoint: Endpoint = mesh.endpoints[index]
        finish = max(finish, endpoint.busy + endpoint.stalled, endpoint.received_until)
    return finish, n_delivered


@inlined
def _run_events(mesh: RouterMesh, deliveries: Records) -> int:
    """Work through the agenda, and return the deliveries made."""
    n_delivered = 0
    while True:
        now, entry = take_line(mesh.agenda)
        if now == NEVER:
            return n_delivered
        while entry != END_OF_LINE:
            following = tick_off(mesh.agenda, entry)
            if not mesh.has_shared_unit or entry < len(mesh.outputs):
                output: Output = mesh.outputs[entry]
                if not mesh.first_second_channel or output.is_local or _has_link(mesh, entry, now):
                    _grant(mesh, deliveries, entry, now)
                    n_delivered += output.is_local
                next_event = _next_grant(output)
            else:
                next_event = _run_shared_unit(mesh, deliveries, mesh.endpoints[entry - len(mesh.outputs)], now)
            bring_forward(mesh.agenda, entry, next_event)
            entry = following


@inlined
def _start_step(mesh: RouterMesh, deliveries: Records) -> None:
    """Empty the mesh and reset its arbiters, so that no step depends on another. Then let each sender begin."""
    for index in range(len(mesh.outputs)):
        queue: Queue = mesh.queues[index]
        queue.count = 0
        queue.released = -1
        output: Output = mesh.outputs[index]
        output.turn = output.open = output.requests = 0
        output.earliest = NEVER
    for index in range(len(mesh.channels)):
        channel: Channel = mesh.channels[index]
        channel.second_requests = 0
        channel.served_first = False
        channel.gives_way = channel.other < index
    for index in range(len(mesh.endpoints)):
        endpoint: Endpoint = mesh.endpoints[index]
        endpoint.stalls = endpoint.stalled = endpoint.channel = 0
        endpoint.count = endpoint.received = endpoint.received_until = 0
        endpoint.unsent = endpoint.first
        endpoint.free = endpoint.busy
        if endpoint.first == endpoint.end:
            continue
        mesh.queues[endpoint.port].feeder = mesh.queues[endpoint.port + mesh.first_second_channel].feeder = index
        if mesh.has_shared_unit:
            endpoint.free = endpoint.next_made = deliveries[endpoint.first].time
            _wake(mesh, index, 0)
        else:
            _fill_port(mesh, deliveries, endpoint, 0)


# The routers' outputs


@inlined
def _next_grant(output: Output) -> int:
    return max(output.open, output.earliest)


@inlined
def _has_link(mesh: RouterMesh, port: int, now: int) -> bool:
    """Return whether one of a link's two channels grants now."""
    channel: Channel = mesh.channels[port]
    is_others_turn = channel.gives_way and _next_grant(mesh.outputs[channel.other]) <= now
    return _next_grant(mesh.outputs[port]) <= now and not is_others_turn


@inlined
def _hold_link(mesh: RouterMesh, port: int) -> None:
    """Keep a link's other channel back for as long as this one, which has just granted."""
    channel: Channel = mesh.channels[port]
    other: Output = mesh.outputs[channel.other]
    other.open = max(other.open, mesh.outputs[port].open + select(other.open >= NEVER, NEVER, 0))
    mesh.channels[channel.other].gives_way = False
    channel.gives_way = True


@inlined
def _grant(mesh: RouterMesh, deliveries: Records, port: int, now: int) -> None:
    """Move one packet, or one branch of it, through an output."""
    output: Output = mesh.outputs[port]
    winner, crossing = (
        _allocate(mesh, output, mesh.channels[port], now)
        if mesh.first_second_channel
        else (_arbitrate(mesh, output, now), now)
    )
    queue: Queue = mesh.queues[winner]
    packet = _split_off_branch(mesh, deliveries, queue, output.number)
    output.open = crossing + output.interval
    deliveries[packet].time = crossing + output.latency
    if output.is_local:
        _receive(mesh, deliveries, output, packet)
    else:
        if mesh.first_second_channel:
            _hold_link(mesh, port)
        downstream: Queue = mesh.queues[output.downstream]
        _enqueue(mesh, deliveries, downstream, packet)
        _shut_if(mesh, output, downstream.count == mesh.capacity)
    if mesh.has_multicast:
        queue.branches -= 1
    if not mesh.has_multicast or not queue.branches:
        _release(mesh, deliveries, queue, now)


@inlined
def _arbitrate(mesh: RouterMesh, output: Output, now: int) -> int:
    """Return the input that the output grants, and withdraw its request."""
    requests = output.requests
    candidates = requests
    earliest_left = NEVER
    if _has_several_bits(requests):
        candidates, earliest_left = _waiting(mesh, output.router, requests, now)
        earliest_left = select(_has_several_bits(candidates), now, earliest_left)
        candidates = _from_turn_on(output, candidates)
    winner = trailing_zeros(candidates)
    output.requests = requests ^ (1 << winner)
    output.earliest = earliest_left
    output.turn = winner + 1
    return u32(output.router + winner)


@inlined
def _allocate(mesh: RouterMesh, output: Output, channel: Channel, now: int) -> tuple[int, int]:
    """Arbitrate among ports with two channels. Return the winner, and the cycle in which it crosses the switch."""
    first, next_first = _waiting(mesh, output.router, output.requests, now)
    second, next_second = _waiting(mesh, output.router + mesh.first_second_channel, channel.second_requests, now)
    has_losers = _has_several_bits(first | second) or first & second != 0
    output.earliest = select(has_losers, now, min(next_first, next_second))
    switch_winner = trailing_zeros(_from_turn_on(output, first | second))
    # Among the queues, a port's second channel has its turn right after its first.
    stays_at_port = channel.served_first and second >> (output.turn - 1) & 1 != 0
    port = select(stays_at_port, output.turn - 1, switch_winner)
    is_first = not stays_at_port and first >> port & 1 != 0
    output.requests ^= is_first << port
    channel.second_requests ^= (not is_first) << port
    output.turn = port + 1
    channel.served_first = is_first
    return u32(output.router + port + select(is_first, 0, mesh.first_second_channel)), now + (port != switch_winner)


@inlined
def _waiting(mesh: RouterMesh, first_queue: int, requests: int, now: int) -> tuple[int, int]:
    """Return those of some requests that are eligible, and the cycle in which the first of the others is."""
    waiting = 0
    earliest_other = NEVER
    while requests:
        number = trailing_zeros(requests)
        requests &= requests - 1
        eligible = mesh.queues[u32(first_queue + number)].eligible
        waiting |= (eligible <= now) << number
        earliest_other = min(earliest_other, select(eligible > now, eligible, NEVER))
    return waiting, earliest_other


@inlined
def _from_turn_on(output: Output, ports: int) -> int:
    """Return some ports without those whose turn has passed, unless that leaves none."""
    later = ports >> output.turn << output.turn
    return select(later != 0, later, ports)


@inlined
def _has_several_bits(bits: int) -> bool:
    return bits & (bits - 1) != 0


@inlined
def _split_off_branch(mesh: RouterMesh, deliveries: Records, queue: Queue, output_number: int) -> int:
    """Return the part of the queue's oldest packet that leaves by one output, as a packet of its own."""
    first = queue.first
    if mesh.has_multicast and queue.end - first > 1:
        while output_towards(mesh, queue, deliveries[first]) != output_number:
            first = u32(first + 1)
        end = u32(first + 1)
        while end < queue.end and output_towards(mesh, queue, deliveries[end]) == output_number:
            end = u32(end + 1)
        deliveries[first].end = end
    return u32(first)


@inlined
def _shut_if(mesh: RouterMesh, output: Output, is_full: bool) -> None:
    """Shut an output whose queue downstream is full. Adding `never` keeps the cycle in which its link is free."""
    output.open += select(is_full, NEVER, 0)


@inlined
def _reopen(mesh: RouterMesh, port: int, cycle: int) -> None:
    output: Output = mesh.outputs[port]
    output.open = max(output.open - NEVER, cycle)
    bring_forward(mesh.agenda, port, _next_grant(output))


# The queues at the routers' inputs


@inlined
def _enqueue(mesh: RouterMesh, deliveries: Records, queue: Queue, packet: int) -> None:
    if queue.count:
        _append(deliveries, queue, packet, is_first=queue.count == 1)
    else:
        _move_to_front(mesh, deliveries, queue, packet, deliveries[packet].time)
    queue.count += 1


@inlined
def _append(deliveries: Records, owner: Queue | Endpoint, packet: int, is_first: bool) -> None:
    """Add a packet to a linked list. The first is linked to itself, which needs no branch and is never followed."""
    owner.head = select(is_first, packet, owner.head)
    deliveries[u32(select(is_first, packet, owner.tail))].next = packet
    owner.tail = packet


@inlined
def _move_to_front(mesh: RouterMesh, deliveries: Records, queue: Queue, packet: int, eligible: int) -> None:
    """Make a packet the queue's oldest, and have it request each output that it needs."""
    queue.first = packet
    queue.eligible = eligible
    if not mesh.has_multicast:
        _request(mesh, queue, output_towards(mesh, queue, deliveries[packet]), eligible)
        return
    queue.end = deliveries[packet].end
    n_branches = 0
    previous_number = -1
    delivery = u32(packet)
    while True:
        number = output_towards(mesh, queue, deliveries[delivery])
        if number != previous_number:
            _request(mesh, queue, number, eligible)
            n_branches += 1
            previous_number = number
        delivery = u32(delivery + 1)
        if delivery == queue.end:
            break
    queue.branches = n_branches


@inlined
def _request(mesh: RouterMesh, queue: Queue, output_number: int, eligible: int) -> None:
    port = u32(queue.router + output_number)
    output: Output = mesh.outputs[port]
    if mesh.first_second_channel and queue.is_second_channel:
        mesh.channels[port].second_requests |= 1 << i64(queue.number)
    else:
        output.requests |= 1 << i64(queue.number)
    output.earliest = min(output.earliest, eligible)
    bring_forward(mesh.agenda, port, _next_grant(output))


@inlined
def _release(mesh: RouterMesh, deliveries: Records, queue: Queue, now: int) -> None:
    """Free the slot of the oldest packet, which has left, and bring the next to the front."""
    queue.count -= 1
    if queue.count:
        oldest = queue.head
        queue.head = deliveries[oldest].next
        _move_to_front(mesh, deliveries, queue, oldest, max(deliveries[oldest].time, now + 1))
    if not queue.is_local:
        if queue.count == mesh.capacity - 1:
            _reopen(mesh, queue.feeder, now + 1)
    elif mesh.has_shared_unit:
        queue.released = now
        _wake(mesh, queue.feeder, now + 1)
    else:
        _fill_port(mesh, deliveries, mesh.endpoints[queue.feeder], now + 1)


# The endpoints. With separate units, the times of sending and receiving follow by arithmetic, and need no events.


@inlined
def _next_queue(mesh: RouterMesh, sender: Endpoint) -> int:
    return u32(sender.port + sender.channel * mesh.first_second_channel)


@inlined
def _inject(mesh: RouterMesh, deliveries: Records, sender: Endpoint, packet: int) -> None:
    _enqueue(mesh, deliveries, mesh.queues[_next_queue(mesh, sender)], packet)
    if mesh.first_second_channel:
        sender.channel ^= 1


@inlined
def _fill_port(mesh: RouterMesh, deliveries: Records, sender: Endpoint, slot_free: int) -> None:
    while sender.unsent < sender.end and mesh.queues[_next_queue(mesh, sender)].count < mesh.capacity:
        _send_next(mesh, deliveries, sender, slot_free)


@inlined
def _send_next(mesh: RouterMesh, deliveries: Records, sender: Endpoint, slot_free: int) -> None:
    """Give a separate neuron unit's next packet a slot of its queue, though it may be made only later."""
    packet = sender.unsent
    delivery: Delivery = deliveries[packet]
    wait = max(0, slot_free - delivery.time - sender.stalled)
    sender.stalled += wait
    sender.stalls += wait > 0
    sender.unsent = delivery.end
    delivery.time += sender.stalled + mesh.inject_cycles
    _inject(mesh, deliveries, sender, packet)


@inlined
def _receive(mesh: RouterMesh, deliveries: Records, output: Output, packet: int) -> None:
    """Put a packet in the inbox of its target, which the `output` feeds."""
    delivery: Delivery = deliveries[packet]
    receiver: Endpoint = mesh.endpoints[delivery.target]
    _append(deliveries, receiver, packet, is_first=receiver.count == 0)
    receiver.count += 1
    receiver.received += delivery.work
    if mesh.has_shared_unit:
        _wake(mesh, delivery.target, delivery.time)
        _shut_if(mesh, output, receiver.count == mesh.capacity)
        return
    delivery.time = max(delivery.time, receiver.received_until)
    receiver.received_until = delivery.time + delivery.work
    if receiver.count == mesh.capacity:
        # The next packet must wait until the oldest is taken, and that cycle is known already.
        oldest: Delivery = deliveries[receiver.head]
        output.open = max(output.open, oldest.time + 1)
        receiver.head = oldest.next
        receiver.count -= 1


@inlined
def _wake(mesh: RouterMesh, endpoint: int, cycle: int) -> None:
    """Let a shared unit look for work in the `cycle`, or as soon after as it is free."""
    bring_forward(mesh.agenda, len(mesh.outputs) + endpoint, max(cycle, mesh.endpoints[endpoint].free))


@inlined
def _run_shared_unit(mesh: RouterMesh, deliveries: Records, unit: Endpoint, now: int) -> int:
    """Let a shared unit send if it can, and else serve an arrival. Return the cycle of its next event."""
    while unit.free <= now:
        queue: Queue = mesh.queues[_next_queue(mesh, unit)]
        has_unsent = unit.unsent < unit.end
        slot_just_freed = queue.released == now
        if has_unsent and queue.count + slot_just_freed < mesh.capacity:
            _send_shared(mesh, deliveries, unit, now)
        elif unit.count and deliveries[unit.head].time <= now:
            _serve_shared(mesh, deliveries, unit, now)
        elif has_unsent and slot_just_freed:
            return now + 1
        else:
            return i64(deliveries[unit.head].time) if unit.count else NEVER
    return unit.free


@inlined
def _send_shared(mesh: RouterMesh, deliveries: Records, unit: Endpoint, now: int) -> None:
    packet = unit.unsent
    unit.stalls += now > unit.next_made
    unit.stalled += now - unit.next_made
    unit.unsent = deliveries[packet].end
    walks_until = deliveries[unit.unsent].time if unit.unsent < unit.end else unit.busy
    unit.free = unit.next_made = walks_until + unit.stalled
    deliveries[packet].time = now + mesh.inject_cycles
    _inject(mesh, deliveries, unit, packet)


@inlined
def _serve_shared(mesh: RouterMesh, deliveries: Records, unit: Endpoint, now: int) -> None:
    oldest: Delivery = deliveries[unit.head]
    if unit.count == mesh.capacity:
        _reopen(mesh, unit.port, now + 1)
    oldest.time = now
    unit.head = oldest.next
    unit.count -= 1
    unit.free = unit.received_until = now + oldest.work
