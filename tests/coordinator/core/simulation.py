"""A seeded simulation of the state machine under faults, which `scripts/simulate` runs.

Messages are dropped, repeated, delayed and reordered; heroes hang, die and misreport; the user intervenes;
the coordinator restarts from its log. The invariants are checked after every event. In the last phase the
faults stop, but one hero stays dead and one provider stays down, and the run must still end.
"""

import multiprocessing
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from bus import events as e
from bus import messages as m
from bus.errors import QuestError
from bus.failures import Failure, WithheldPath
from bus.specs import (
    Agent,
    ArtifactRef,
    Budget,
    CheckSettings,
    Condition,
    GateCommand,
    GateSpec,
    Hero,
    Isolation,
    Level,
    Questline,
    RunSpec,
    Seat,
)
from bus.verification import Verification
from coordinator.core import approvals, attempts, chat, jobs, level_editing, merging, run_control
from coordinator.core.barrier import advance_run
from coordinator.core.checks import CheckResult
from coordinator.core.reducer import apply_event
from coordinator.core.state import create_run
from coordinator.core.transaction import Transaction
from coordinator.store import snapshots
from tests.coordinator.core.invariants import InvariantChecker

FAULT_INJECTION_STEPS, FAULT_FREE_STEPS = 250, 20_000


def make_hero(random, name):
    agent, *fallbacks = (Agent(vendor, "acp") for vendor in random.sample("xyz", random.choice([1, 1, 2, 3])))
    return Hero(name, agent, fallback_agents=tuple(fallbacks))


def make_spec(random):
    """A quest or a sequence, with any mix of what a level can have."""
    names = "abcd"[: random.randint(1, 4)]
    is_sequence = random.random() < 0.4
    levels = []
    for number in range(random.randint(1, 4)):
        fields = {"timeout": random.choice([30, 300]), "retries": random.randint(0, 2)}
        fields["roster"] = tuple(random.sample(names, 1 if is_sequence else random.randint(0, len(names))))
        fields["writes"] = random.choice([(), ("out",)])
        fields["accept"] = random.choice([None, None, GateSpec(command=GateCommand("check"))])
        if is_sequence:
            fields |= {"is_stage": True, "on_blocked": "park", "effects": random.choice(["pure", "external"])}
            fields["on_fail"] = random.choice(["stop", "continue", "park"])
            fields["when"] = random.choice([None, None, Condition(ArtifactRef("out"), "", True)])
        else:
            fields["verify"] = random.choice([None, None, "check"])
            fields["tests"] = random.choice([None, None, "pass", "fail"])
            fields["read_only"] = random.random() < 0.2
        levels.append(Level(f"l{number}", f"L{number}", "", **fields))
    return RunSpec(
        "sequence" if is_sequence else "quest",
        Questline("Simulated", tuple(levels)),
        tuple(Seat(name, make_hero(random, name)) for name in names),
        isolation=random.choice([None, None, Isolation("base", per_seat=not is_sequence)]),
        checks=None if is_sequence else CheckSettings(random.choice([None, "test", "test"])),
        budget=Budget(random.choice([None, 500]), random.choice([None, None, 600])),
        approval_timeout=60,
        on_limit=random.choice(["wait", "wait", "wait", "park"]),
        max_limit_wait=random.choice([20, 300]),
    )


@dataclass
class SimulatedHost:
    id: m.HostId
    ended_turn: int = 0
    turn: tuple[int, int, int] | None = None  # its number, level and attempt
    checked_in: bool = False
    hung: bool = False
    failure: Failure | None = None  # of its last turn
    tokens: int = 0


@dataclass
class Simulation:
    random: Random
    now: float = 0.0
    faults_disabled: bool = False
    hosts: dict = field(default_factory=dict)  # the processes that are alive
    in_flight_messages: list = field(default_factory=list)
    running_jobs: list = field(default_factory=list)  # started, whether or not they are still due
    log: list = field(default_factory=list)
    uncommitted_events: list = field(default_factory=list)
    key_count: int = 0

    def __post_init__(self):
        self.spec = make_spec(self.random)
        self.run = create_run("run", self.spec, self.now)
        self.invariants = InvariantChecker(self)
        self.dead_seat = self.random.choice(list(self.run.seats))
        self.execute_command(Transaction.emit, e.RunAdmitted())

    def run_to_completion(self):
        actions = (
            [self.simulate_hero_action] * 10
            + [self.deliver_message] * 14
            + [self.reconcile_hosts_and_jobs] * 4
            + [self.advance_clock]
        )
        for _ in range(FAULT_INJECTION_STEPS):
            if self.run.is_finished:
                break
            self.random.choice(actions if self.random.random() < 0.92 else self.list_faults())()
        self.faults_disabled = True
        if self.run.state == "parked":
            self.resume_run()
        for _ in range(FAULT_FREE_STEPS):
            if self.run.state != "running":
                self.restart_coordinator()
                return self.run.state
            self.random.choice(actions)()
        raise AssertionError("a level hangs")

    def list_faults(self):
        return [
            self.kill_hero,
            self.restart_coordinator,
            self.restart_coordinator,
            self.simulate_user_action,
            self.simulate_user_action,
            self.hang_hero,
        ]

    # The coordinator.

    def execute_command(self, command, *args, **options):
        tx = self.invariants.create_transaction(self.run, self.now)
        try:
            return command(tx, *args, **options)
        except QuestError:
            return None
        finally:
            advance_run(tx)
            self.uncommitted_events += [(self.now, event) for event in tx.events]
            external = self.run.current.level.effects == "external"
            if external or any(not isinstance(event, e.TurnEnded) for _, event in self.uncommitted_events):
                self.log += self.uncommitted_events
                self.uncommitted_events = []

    def restart_coordinator(self):
        replayed = create_run("run", self.spec, 0.0)
        for time, event in self.log:
            apply_event(replayed, event, time)
        assert self.uncommitted_events or replayed == self.run, "a replay differs from the state that it replaces"
        self.run = snapshots.decode_snapshot(snapshots.encode_snapshot(replayed))
        assert self.run == replayed, "a snapshot differs from the state that it replaces"
        self.uncommitted_events, self.running_jobs = [], []
        self.invariants.check_acknowledged()
        for host in self.hosts.values():  # they register with the new coordinator
            if seat := self.execute_command(Transaction.require_seat, host.id):
                self.execute_command(
                    attempts.confirm_turn_started, seat, host.turn[0] if host.turn else host.ended_turn
                )

    def reconcile_hosts_and_jobs(self):
        for seat_name, seat in self.run.seats.items():
            if seat.host is None and seat.turns:
                self.execute_command(Transaction.emit, e.HostStarted(seat_name, seat.last_generation + 1, 0))
                if not (self.faults_disabled and seat_name == self.dead_seat and self.random.random() < 0.5):
                    host = m.HostId("run", seat_name, seat.last_generation)
                    self.hosts[seat_name] = SimulatedHost(host)
            elif seat.host and (seat.host.stop_reason or seat_name not in self.hosts):
                self.hosts.pop(seat_name, None)
                for turn in seat.turns[1:]:  # the coordinator looks for the attempt's directory
                    if (seat_name, turn.level, turn.attempt) in self.invariants.dispatched_attempts:
                        self.execute_command(attempts.confirm_turn_started, seat, turn.number)
                self.execute_command(
                    attempts.record_host_loss, seat_name, "it died", in_crash=self.random.random() < 0.3
                )
        self.running_jobs += [job for job in jobs.list_due_jobs(self.run) if job not in self.running_jobs]
        if self.running_jobs and self.random.random() < 0.7:
            job = self.running_jobs.pop(self.random.randrange(len(self.running_jobs)))
            self.execute_command(jobs.finish_job, job, self.simulate_job_result(job))

    def simulate_job_result(self, job):
        roll = self.random.random()
        if roll < 0.03 and not self.faults_disabled:
            return jobs.JobResult(error="git failed")
        if isinstance(job, jobs.MergeJob) and job in jobs.list_due_jobs(self.run) and roll < 0.3:
            merges = [self.simulate_seat_merge(seat_name) for seat_name in merging.list_seats_to_merge(self.run)]
            return jobs.JobResult(merges=merges)
        result = jobs.JobResult("no" if roll < 0.3 else None, commit=None if self.spec.isolation else str(roll))
        if isinstance(job, jobs.VerifyJob):
            verification = Verification("failed" if roll < 0.3 else "weakened" if roll < 0.4 else "passed", "check")
            result = jobs.JobResult(result.rejection, checks=[CheckResult(verification)])
        self.invariants.record_job_result(job, result)
        return result

    def simulate_seat_merge(self, seat_name):
        roll = self.random.random()
        if roll < 0.4:
            return merging.SeatMerge(seat_name, conflict=merging.MergeConflict(("f",), is_repeated=roll < 0.25))
        withheld = (WithheldPath(str(roll), "secret"),) if roll < 0.7 else ()
        return merging.SeatMerge(seat_name, withheld, merging.build_return_policy(self.run)(seat_name, withheld))

    def advance_clock(self):
        self.now += self.random.choice([1, 1, 5, 40 if self.faults_disabled else 5])
        if run_control.get_next_deadline(self.run) <= self.now:
            self.execute_command(run_control.enforce_deadlines)

    def deliver_message(self):
        if not self.in_flight_messages:
            return
        roll = 1.0 if self.faults_disabled else self.random.random()
        message = self.in_flight_messages.pop(self.random.randrange(len(self.in_flight_messages)))
        if 0.1 <= roll < 0.3:
            self.in_flight_messages.append(message)  # repeated
        if roll >= 0.1:  # else dropped
            self.handle_request(*message, reply_lost=0.3 <= roll < 0.4)

    def handle_request(self, request, sender_turn, *, reply_lost):
        host = self.hosts.get(request.host.seat)
        receives_reply = host and host.id == request.host and not reply_lost
        match request:
            case m.CheckIn():
                self.invariants.check_in_turn = sender_turn
                if self.execute_command(attempts.check_in, request):
                    self.invariants.acknowledged_check_ins.add((request.host.seat, *sender_turn[1:]))
                    if receives_reply and host.turn == sender_turn:
                        host.checked_in = True
                        self.dispatch_next_turn_early(host)
            case m.GetNextTurn():
                self.execute_command(attempts.end_turn, request)
                seat = self.execute_command(Transaction.require_seat, request.host)
                if (
                    seat
                    and seat.turns
                    and receives_reply
                    and (host.turn, host.ended_turn) == (None, request.ended_turn)
                ):
                    turn = seat.turns[0]
                    self.execute_command(chat.deliver_mail, seat, f"turn-{turn.number}")
                    self.dispatch_turn(host, turn)
            case _:
                command = {
                    m.SendMessage: chat.send_message,
                    m.RequestApproval: approvals.request_approval,
                    m.ReportUsage: run_control.record_usage,
                }[type(request)]
                self.execute_command(command, request)

    def dispatch_next_turn_early(self, host):
        turns = self.run.seats[host.id.seat].turns
        if len(turns) == 2 and self.run.current.level.effects != "external" and self.random.random() < 0.5:
            host.ended_turn = host.turn[0]
            self.dispatch_turn(host, turns[1])

    def dispatch_turn(self, host, turn):
        host.turn, host.checked_in = (turn.number, turn.level, turn.attempt), False
        self.invariants.record_dispatch(host)

    # Heroes and the user.

    def simulate_hero_action(self):
        if not self.hosts:
            return
        host, roll = self.random.choice(list(self.hosts.values())), self.random.random()
        if host.hung or (self.faults_disabled and host.id.seat == self.dead_seat):
            return
        self.key_count += 1
        if host.turn is None:
            request = m.GetNextTurn(host.id, host.ended_turn, host.failure)
        elif (failure := self.simulate_provider_failure(host)) or host.checked_in or not host.turn[2] or roll < 0.04:
            host.ended_turn, host.turn, host.failure = host.turn[0], None, failure
            request = m.GetNextTurn(host.id, host.ended_turn, failure)
        elif roll < 0.12:
            request = m.SendMessage(
                "run", str(self.key_count), self.random.choice([*self.run.seats, "all"]), "hi", host.id
            )
        elif roll < 0.17:
            request = m.RequestApproval(host.id, str(self.key_count), "shell", self.random.choice("xy"))
        elif roll < 0.25:
            host.tokens += 40
            request = m.ReportUsage(host.id, host.tokens, 0.0)
        else:
            outcomes = ["complete"] * 6 + ["nothing", "blocked"]
            request = m.CheckIn(host.id, host.turn[0], self.random.choice(outcomes), "why")
        self.in_flight_messages.append((request, host.turn))

    def simulate_provider_failure(self, host):
        """Once the faults stop, vendor z stays down for good."""
        if self.faults_disabled:
            is_down = self.run.seats[host.id.seat].seat.hero.agent.name == "z"
        else:
            is_down = self.random.random() < 0.08
        kind = self.random.choice(["rate_limit"] * 6 + ["provider_unavailable"] * 3 + ["authentication"])
        retry_at = self.random.choice([None, self.now - 5, self.now + 10, self.now + 100])
        return Failure(kind, "down", retry_at) if is_down else None

    def kill_hero(self):
        self.hosts.pop(self.random.choice(list(self.run.seats)), None)

    def hang_hero(self):
        with suppress(KeyError):
            self.hosts[self.random.choice(list(self.run.seats))].hung = True

    def resume_run(self):
        self.execute_command(run_control.resume_run, m.ResumeRun("run", {}, self.run.tokens + 500, int(self.now) + 600))

    def simulate_user_action(self):
        self.key_count += 1
        roll, key = self.random.random(), str(self.key_count)
        if self.run.state == "parked":
            self.resume_run()
        elif self.run.pending_approvals:
            name, allowed = next(iter(self.run.pending_approvals)), roll < 0.6
            self.invariants.record_approval_decision(self.run.pending_approvals[name].request, allowed)
            self.execute_command(
                approvals.decide_approval, m.DecideApproval("run", name, allowed, "user", always=roll < 0.2)
            )
        elif roll < 0.2:
            self.execute_command(run_control.pause_run)
        elif roll < 0.23:
            self.execute_command(run_control.abort_run, m.AbortRun("run"))
        elif roll < 0.35:
            self.execute_command(
                level_editing.revise_run, m.EditLevels("run", key, "add", 0, {"title": "More", "timeout": 30})
            )
        elif roll < 0.5:
            self.execute_command(
                level_editing.revise_run, m.EditLevels("run", key, "remove", self.random.randint(1, 5))
            )
        else:
            self.execute_command(
                chat.send_message, m.SendMessage("run", key, self.random.choice(list(self.run.seats)), "hello")
            )


def simulate_run(seed):
    """Return the run's final state. Raises AssertionError, naming `seed`, if an invariant is violated."""
    try:
        return Simulation(Random(seed)).run_to_completion()
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}") from error


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        final_states = Counter(pool.imap_unordered(simulate_run, range(int(sys.argv[1])), chunksize=200))
    print(
        f"No invariant was violated in {final_states.total():,} runs, which ended: {dict(final_states.most_common())}"
    )
