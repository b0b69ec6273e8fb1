"""One step of the mesh, cycle by cycle: everything is decided from the state at the start of a cycle.

An endpoint is (x, y, number within the tile). Its job is a list of (cycles of work, packet or None), where a
packet is (target endpoint, cycles of work there).
"""

from collections import defaultdict, deque

WAYS = [(1, 0), (-1, 0), (0, 1), (0, -1)]


def _output_for(x, y, target):
    if target[0] != x:
        return 0 if target[0] > x else 1
    if target[1] != y:
        return 2 if target[1] > y else 3
    return 4 + target[2]


def run_step(jobs, capacity, time):
    """The cycle in which the last unit finishes, the packets delivered, and the stalls as (packets, cycles)."""
    jobs = {sender: deque(job) for sender, job in jobs.items() if job}
    queues, inboxes = defaultdict(deque), defaultdict(deque)
    began, receiver_free, link_free, turn = (defaultdict(int) for _ in range(4))
    now = finish = delivered = stalls = stall_cycles = 0
    while jobs or any(queues.values()) or any(inboxes.values()):
        taken = defaultdict(int, {place: len(queue) for place, queue in queues.items()})
        waiting = defaultdict(int, {place: len(inbox) for place, inbox in inboxes.items()})
        requests = defaultdict(list)
        for (x, y, number), queue in queues.items():
            if queue and queue[0][0] <= now:
                requests[x, y, _output_for(x, y, queue[0][1][0])].append(number)

        for (x, y, number), job in list(jobs.items()):
            sender, entry = (x, y, number), (x, y, 4 + number)
            while job and (due := began[sender] + job[0][0]) <= now:
                if job[0][1]:
                    if taken[entry] == capacity:
                        break
                    taken[entry] += 1
                    queues[entry].append((now + time["inject"], job[0][1]))
                    stalls, stall_cycles = stalls + (now > due), stall_cycles + now - due
                job.popleft()
                began[sender], finish = now, max(finish, now)
            if not job:
                del jobs[sender]

        for output, inputs in requests.items():
            x, y, way = output
            if way < 4:
                axis, place = "xy"[way // 2], (x + WAYS[way][0], y + WAYS[way][1], way)
                queue, used, latency, interval = queues[place], taken[place], time[f"hop_{axis}"], time[f"link_{axis}"]
            else:
                queue, used, latency, interval = inboxes[x, y, way - 4], waiting[x, y, way - 4], time["eject"], 1
            if link_free[output] <= now and used < capacity:
                winner = min(inputs, key=lambda number: (number < turn[output], number))
                queue.append((now + latency, queues[x, y, winner].popleft()[1]))
                link_free[output], turn[output] = now + interval, winner + 1

        for receiver, inbox in inboxes.items():
            while inbox and inbox[0][0] <= now and receiver_free[receiver] <= now:
                receiver_free[receiver] = now + inbox.popleft()[1][1]
                finish, delivered = max(finish, receiver_free[receiver]), delivered + 1
        now += 1
    return finish, delivered, (stalls, stall_cycles)
