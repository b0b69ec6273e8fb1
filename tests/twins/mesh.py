"""One step of the mesh, cycle by cycle: everything is decided from the state at the start of a cycle.

An endpoint is (x, y, number within the tile). Its job is a list of (cycles of work, packet or None), where a
packet is a list of (target endpoint, cycles of work there).
"""

from collections import Counter, defaultdict, deque

WAYS = [(1, 0), (-1, 0), (0, 1), (0, -1)]


def _output_for(x, y, target):
    if target[0] != x:
        return 0 if target[0] > x else 1
    if target[1] != y:
        return 2 if target[1] > y else 3
    return 4 + target[2]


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

    def run(self):
        while self.jobs or any(self.queues.values()) or any(self.inboxes.values()):
            taken = Counter({place: len(queue) for place, queue in self.queues.items()})
            waiting = Counter({place: len(inbox) for place, inbox in self.inboxes.items()})
            requests = defaultdict(list)
            for (x, y, number), queue in self.queues.items():
                if queue and queue[0][0] <= self.now:
                    for way in {_output_for(x, y, target) for target, _ in queue[0][1]}:
                        requests[x, y, way].append(number)
            for unit in {*self.jobs, *self.inboxes}:
                self._send(unit, taken)
                self._receive(unit)
            for output, inputs in requests.items():
                self._grant(output, inputs, taken, waiting)
            self.now += 1
        return {**self.counts, "cycles": self.finish, "bound": max(self.load.values(), default=0)} | {
            key: self.counts[key] for key in ("stalls", "stall_cycles", "packets_received")
        }

    def _send(self, unit, taken):
        job, entry = self.jobs.get(unit), (*unit[:2], 4 + unit[2])
        if self._shares(unit) and self.receiver_free[unit] > self.now:
            return
        while job and (due := self.began[unit] + job[0][0]) <= self.now:
            if job[0][1]:
                if taken[entry] == self.capacity:
                    return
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
        x, y, way = output
        if way < 4:
            place = (x + WAYS[way][0], y + WAYS[way][1], way)
            width, height, axis = self.chip.mesh.width, self.chip.mesh.height, "xy"[way // 2]
            crosses = (x // width, y // height) != (place[0] // width, place[1] // height)
            keys = ("chip_hop", "chip_link") if crosses else (f"hop_{axis}", f"link_{axis}")
            queue, used, latency, interval = self.queues[place], taken[place], *map(self.time.get, keys)
        else:
            queue, used, latency, interval = self.inboxes[x, y, way - 4], waiting[x, y, way - 4], self.time["eject"], 1
        if self.link_free[output] > self.now or used == self.capacity:
            return
        winner = min(inputs, key=lambda number: (number < self.turn[output], number))
        packet = self.queues[x, y, winner][0][1]
        queue.append((self.now + latency, [part for part in packet if _output_for(x, y, part[0]) == way]))
        packet[:] = [part for part in packet if _output_for(x, y, part[0]) != way]
        if not packet:
            self.queues[x, y, winner].popleft()
        self.link_free[output], self.turn[output] = self.now + interval, winner + 1
        if way < 4:
            self.counts.update(hops=1, chip_hops=int(crosses))
            self.load[output] += interval if self.load[output] else latency
