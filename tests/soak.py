"""Usage: soak.py JOBS

Runs a seeded mix of jobs on a daemon of its own. Every result must be right, and what the daemon
and the kernel hold at rest must stay flat. The machine's figures count others' work too: keep it
quiet. SIGTERM ends it early, with a verdict on the jobs so far.
"""
import concurrent.futures
import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import soak_growth
from harness import PATIENCE, Daemon, wait_until
from soak_growth import Sample
from soak_mix import MIX, WARM, Regular, settings, shuffled

CONNECTIONS = 4
MIN_ROUNDS = 5
MAX_ROUND_JOBS = 25000  # whose audit trail takes about 50 MB
MAX_WRONG = 10  # on one connection, which then stops the run
# Seconds for what is freed in the background: by the kernel, namespaces and cgroups.
SETTLE_S = 1
LAST_SETTLE_S = 10


class Worker:
    """One connection's share of the mix. Between them, they begin with one of each kind."""

    def __init__(self, daemon: Daemon, number: int, stop: threading.Event) -> None:
        self.client = Regular(daemon.socket)
        self.mix = shuffled(number, list(MIX)[number::CONNECTIONS])
        self.stop = stop
        self.times: Counter[str] = Counter()
        self.jobs: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()

    def work_until(self, jobs: int) -> None:
        sent = self.client.sent
        while sent["jobs"] < jobs and not self.stop.is_set():
            kind, mark = next(self.mix)
            before = sent["jobs"]
            try:
                kind(self.client, mark)
            except Exception:
                print("WRONG:", kind.__name__, mark, traceback.format_exc()[-3000:], flush=True)
                self.wrong[kind.__name__] += 1
                if self.wrong.total() >= MAX_WRONG:
                    self.stop.set()
            self.times[kind.__name__] += 1
            self.jobs[kind.__name__] += sent["jobs"] - before


class Soak:
    def __init__(self, daemon: Daemon, stop: threading.Event) -> None:
        self.daemon, self.stop = daemon, stop
        self.client = daemon.connect()
        self.wait_for_rest(0, 10 * PATIENCE)
        self.names = soak_growth.lasting_processes(daemon, self.client.call("hello")["pools"])
        self.workers = [Worker(daemon, number, stop) for number in range(CONNECTIONS)]
        self.samples: list[Sample] = []
        self.recorded: Counter[str] = Counter()

    def total(self, counter: str) -> Counter[str]:
        return sum((getattr(worker, counter) for worker in self.workers), Counter())

    def sent(self) -> Counter[str]:
        return sum((worker.client.sent for worker in self.workers), Counter())

    def wait_for_rest(self, workers: int, timeout: float = PATIENCE) -> None:
        """Until nothing is left but warm sandboxes, and each worker's own lease and snapshot."""
        wanted = {"leases": workers, "snapshots": workers, "connections": workers + 1, "paused": 0}

        def unrest() -> dict[str, object]:
            stats = self.stats = self.client.call("stats")
            pools = {name: [pool[state] for state in ("warm", "starting", "stock", "dying")]
                     for name, pool in stats["pools"].items()}
            return ({key: stats[key] for key in wanted if stats[key] != wanted[key]}
                    | {name: states for name, states in pools.items() if states != [WARM, 0, 0, 0]})
        try:
            wait_until(lambda: not unrest(), "the daemon to come to rest", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}: {unrest()}") from None

    def empty_the_trail(self) -> None:
        """Once it has a start and an end for each job."""
        def counted() -> Counter[str] | None:
            trail = self.daemon.audit_path.read_bytes()
            counts = self.recorded + Counter({event: trail.count(b'"event":"%s"' % event.encode())
                                              for event in ("start", "end")})
            return counts if counts["start"] == counts["end"] == jobs else None
        jobs = self.sent()["jobs"]
        if not self.total("wrong"):  # a job that was refused has neither
            self.recorded = wait_until(counted, f"the trail to have recorded {jobs} jobs")
        os.truncate(self.daemon.audit_path, 0)

    def sample(self, patience: float) -> Sample:
        """A leak stays, so a figure that has risen is given some time to fall."""
        deadline = time.monotonic() + patience
        while True:
            time.sleep(SETTLE_S)
            sample = wait_until(lambda: soak_growth.measure(self.daemon, self.names), "a sample")
            if time.monotonic() > deadline or not soak_growth.risen(self.samples[0], sample):
                return sample

    def run(self, jobs: int) -> None:
        rounds = max(MIN_ROUNDS, -(-jobs // MAX_ROUND_JOBS))
        print(soak_growth.heading(), flush=True)
        began = time.monotonic()
        for number in range(1, rounds + 1):
            share = -(-jobs * number // (rounds * CONNECTIONS))
            with concurrent.futures.ThreadPoolExecutor(CONNECTIONS) as threads:
                list(threads.map(lambda worker: worker.work_until(share), self.workers))
            is_last = number == rounds or self.stop.is_set()
            self.wait_for_rest(CONNECTIONS)
            self.samples.append(self.sample(LAST_SETTLE_S if is_last and self.samples else 0))
            print(soak_growth.row(self.sent()["jobs"], time.monotonic() - began, self.samples[-1]),
                  flush=True)
            self.empty_the_trail()
            if is_last:
                break

    def report(self) -> None:
        times, jobs, wrong = self.total("times"), self.total("jobs"), self.total("wrong")
        form = "{:<28}{:>9}{:>9}{:>7}".format
        print("", form("Kind", "times", "jobs", "wrong"), sep="\n")
        for name in (kind.__name__ for kind in MIX):
            print(form(name, times[name], jobs[name], wrong[name]))
        sent = self.sent()
        print(f"\n{sent.pop('jobs')} jobs, of which {sent.pop('fresh')} were the first in a fresh "
              "sandbox of the process tier.")
        print("Requests:", ", ".join(f"{count} {method}" for method, count in sent.most_common()))
        print("Sandboxes made:", ", ".join(f"{pool['created']} {name}"
                                           for name, pool in self.stats["pools"].items()))
        if len(self.samples) > 1:
            print(soak_growth.verdict(self.samples), flush=True)

    def faults(self, jobs: int) -> list[str]:
        risen = soak_growth.risen(self.samples[0], self.samples[-1])
        counters = self.stats["counters"]
        return [*(f"{count} wrong in {name}" for name, count in self.total("wrong").items()),
                *(f"{' '.join(key)} grows" for key in risen),
                *(f"{counters[name]} {name}" for name in
                  ("sandbox_failures", "sandbox_violations", "audit_dropped") if counters[name]),
                *["stopped early"] * (self.sent()["jobs"] < jobs)]


def main(jobs: int) -> str | None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sandpool-test-")))
        folder.chmod(0o755)
        soak = Soak(stack.enter_context(Daemon(settings(folder))), stop)
        for worker in soak.workers:
            stack.enter_context(worker.client)
        stack.callback(soak.report)
        soak.run(jobs)
        faults = soak.faults(jobs)
    if faults:
        return f"Failed: {'; '.join(faults)}"
    print("Every result was right, and nothing grows.")
    return None


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
