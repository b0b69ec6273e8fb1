"""One step of the mesh, cycle by cycle: everything is decided from the state at the start of a cycle.

An endpoint is (x, y, number within the tile). Its job is a list of (cycles of work, packet or None), where a
packet is a list of (target endpoint, cycles of work there). A target may have a fourth entry, the sending neuron.
"""

from collections import Counter, defaultdict, deque

WAYS = [(1, 0), (-1, 0), (0, 1), (0, -1)]
SECOND = 100
"""Added to the number of a port, for its second channel."""


def direction(here, there, ring, ties_go_down):
    """1, 0 or -1."""
    if not ring or here == there:
        return (there > here) - (there < here)
    up, down = (there - here) % ring, (here - there) % ring
    return 1 if up < down or (up == down and not ties_go_down) else -1


def run_step(jobs, chip):
    """Counts, with the `cycles` until the last unit finishes, and the `bound` from the busiest unit or link."""
    return _Step(jobs, chip).run()


class _Step:
    def __init__(self, jobs, chip):
        self.chip, self.time, self.capacity = chip, chip.event_cycles(), chip.noc.buffer_packets
        self.jobs = {sender: deque(job) for sender, job in jobs.items() if job}
        self.queues, self.inboxes = defaultdict(deque), defaultdict(deque)
        self.began, self.receiver_free, self.link_free, self.turn = (defaultdict(int) for _ in range(4))
        self.load = Counter({(*sender, "walk"): sum(cycles for cycles, _ in job) for sender, job in jobs.items()})
        self.counts, self.now, self.finish = Counter(), 0, 0
        self.sides = (chip.mesh.width * chip.chips.width, chip.mesh.height * chip.chips.height)
        self.rings = self.sides if chip.noc.topology == "torus" else (0, 0)
        self.last_channel = defaultdict(lambda: SECOND)
        self.last_winner, self.n_sent = defaultdict(lambda: (-1, 0)), Counter()

    def _output_for(self, x, y, number, target):
        neuron = target[3] if target[3:] else 0
        for axis, here in enumerate((x, y)):
            if step := direction(here, target[axis], self.rings[axis], neuron >> axis & 1):
                way = 2 * axis + (step < 0)
                closes_ring = self.rings[axis] and not 0 <= here + step < self.sides[axis]
                return way + SECOND * bool(closes_ring or number == way + SECOND)
        return 4 + target[2]

    def run(self):
        while self.jobs or any(self.queues.values()) or any(self.inboxes.values()):
            taken = Counter({place: len(queue) for place, queue in self.queues.items()})
            waiting = Counter({place: len(inbox) for place, inbox in self.inboxes.items()})
            requests = defaultdict(list)
            for (x, y, number), queue in self.queues.items():
                if queue and queue[0][0] <= self.now:
                    for way in {self._output_for(x, y, number, target) for target, _ in queue[0][1]}:
                        requests[x, y, way].append(number)
            for unit in {*self.jobs, *self.inboxes}:
                self._send(unit, taken)
                self._receive(unit)
            last_to_grant = {
                key: self.last_channel[*key[:2], key[2] % SECOND] == key[2] // SECOND * SECOND for key in requests
            }
            for output in sorted(requests, key=last_to_grant.get):
                self._grant(output, requests[output], taken, waiting)
            self.now += 1
        return {**self.counts, "cycles": self.finish, "bound": max(self.load.values(), default=0)} | {
            key: self.counts[key] for key in ("stalls", "stall_cycles", "packets_received")
        }

    def _send(self, unit, taken):
        job = self.jobs.get(unit)
        if self._shares(unit) and self.receiver_free[unit] > self.now:
            return
        while job and (due := self.began[unit] + job[0][0]) <= self.now:
            if job[0][1]:
                entry = (*unit[:2], 4 + unit[2] + SECOND * (self.n_sent[unit] % self.chip.noc.channels))
                if taken[entry] == self.capacity:
                    return
                self.n_sent[unit] += 1
                taken[entry] += 1
                self.queues[entry].append((self.now + self.time["inject"], list(job[0][1])))
                self.counts.update(stalls=int(self.now > due), stall_cycles=self.now - due)
            job.popleft()
            self.began[unit], self.finish = self.now, max(self.finish, self.now)
        if not job:
            self.jobs.pop(unit, None)

    def _shares(self, unit):
        """The input and the output port are two units, even on one tile."""
        return self.chip.core.shared_unit and unit[2] != self.chip.mesh.cores_per_tile

    def _receive(self, unit):
        inbox, job = self.inboxes[unit], self.jobs.get(unit)
        if self._shares(unit) and job and self.began[unit] + job[0][0] > self.now:
            return
        while inbox and inbox[0][0] <= self.now and self.receiver_free[unit] <= self.now:
            ((_, work),) = inbox.popleft()[1]
            self.receiver_free[unit] = self.now + work
            self.finish = max(self.finish, self.now + work)
            self.counts["packets_received"] += 1
            self.load[(*unit, "walk" if self._shares(unit) else "receive")] += work

    def _grant(self, output, inputs, taken, waiting):
        x, y, port = output
        way = port % SECOND
        link = (x, y, way)
        if way < 4:
            place = (x + WAYS[way][0], y + WAYS[way][1], port)
            if any(self.rings):
                place = (place[0] % self.sides[0], place[1] % self.sides[1], port)
            width, height, axis = self.chip.mesh.width, self.chip.mesh.height, "xy"[way // 2]
            crosses = (x // width, y // height) != (place[0] // width, place[1] // height)
            keys = ("chip_hop", "chip_link") if crosses else (f"hop_{axis}", f"link_{axis}")
            queue, used, latency, interval = self.queues[place], taken[place], *map(self.time.get, keys)
        else:
            queue, used, latency, interval = self.inboxes[x, y, way - 4], waiting[x, y, way - 4], self.time["eject"], 1
        if self.link_free[link] > self.now or used == self.capacity:
            return
        # The channel goes round the queues, port by port, and the switch round the ports.
        queues = {(number % SECOND, number // SECOND): number for number in inputs}
        self.last_winner[output] = min(queues, key=lambda queue: (queue <= self.last_winner[output], queue))
        winner = queues[self.last_winner[output]]
        switch_winner = min((own for own, _ in queues), key=lambda own: (own < self.turn[output], own))
        crossing = self.now + (winner % SECOND != switch_winner)
        packet = self.queues[x, y, winner][0][1]
        queue.append((crossing + latency, [part for part in packet if self._output_for(x, y, winner, part[0]) == port]))
        packet[:] = [part for part in packet if self._output_for(x, y, winner, part[0]) != port]
        if not packet:
            self.queues[x, y, winner].popleft()
        self.link_free[link], self.turn[output] = crossing + interval, winner % SECOND + 1
        self.last_channel[link] = port - way
        if way < 4:
            self.counts.update(hops=1, chip_hops=int(crosses))
            self.load[link] += interval if self.load[link] else latency
