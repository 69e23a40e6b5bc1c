"""Invariants that must hold after every event, checked against a record kept outside the state machine."""

from bus import events as e
from coordinator.core import jobs
from coordinator.core.transaction import Transaction


class CheckedTransaction(Transaction):
    def __init__(self, run, now, invariants):
        super().__init__(run, now)
        self.invariants = invariants

    def emit(self, event):
        self.invariants.check_event(self.run, event)
        super().emit(event)
        check_indexes(self.run)


class InvariantChecker:
    def __init__(self, simulation):
        self.simulation = simulation
        self.check_in_turn = None  # the turn that the check-in being received was made in
        self.acknowledged_check_ins, self.counted_check_ins, self.dispatched_attempts = set(), set(), set()
        self.passed_checks, self.approved_details, self.message_keys = set(), set(), set()
        self.finished_level_count = 0
        self.reset_times = {}  # by account

    def create_transaction(self, run, now):
        return CheckedTransaction(run, now, self)

    def record_dispatch(self, host):
        _, level, attempt = host.turn
        assert not attempt or (host.id.seat, level, attempt) not in self.dispatched_attempts, (
            "an attempt is dispatched twice"
        )
        self.dispatched_attempts.add((host.id.seat, level, attempt))

    def record_job_result(self, job, result):
        run = self.simulation.run
        if (
            result.rejection is None
            and isinstance(job, jobs.GateJob | jobs.VerifyJob)
            and job in jobs.list_due_jobs(run)
        ):
            self.passed_checks.add(_get_check_subject(run, getattr(job, "seat", None)))

    def record_approval_decision(self, request, allowed):
        if allowed:
            self.approved_details.add(request.detail)

    def check_event(self, run, event):
        """`run` is the state just before `event`."""
        assert not run.is_finished, "an event is emitted in a run that has ended"
        match event:
            case e.CheckedIn(seat_name, level, by="hero"):
                attempt = (seat_name, run.level_number, run.current.members[seat_name].attempts)
                assert (level, *self.check_in_turn[1:]) == (run.level_number, *attempt[1:]), (
                    "a check-in goes to another attempt"
                )
                assert attempt not in self.counted_check_ins, "a check-in counts twice"
                self.counted_check_ins.add(attempt)
            case e.AttemptStarted(seat_name) | e.HeroWoken(seat_name):
                account = run.seats[seat_name].seat.hero.agent.account
                assert self.simulation.now >= self.reset_times.get(account, 0), "a turn starts on a limited account"
            case e.LimitReached(account=account, resumes_at=resumes_at):
                self.reset_times[account] = resumes_at
            case e.RunResumed():
                self.reset_times.clear()
            case e.AttemptFailed(reason=reason):
                assert reason != "down", "a provider's failure uses a retry"
                assert "takes its seat" not in reason, "a fallback uses a retry"
            case e.AgentReplaced(seat_name):
                assert not run.seats[seat_name].turns, "an agent is replaced during its turn"
            case e.MessageSent(key=key):
                assert key not in self.message_keys, "a message is sent twice"
                self.message_keys.add(key)
            case e.LevelCleared(level) | e.LevelSkipped(level) | e.LevelFailed(level):
                self.finished_level_count += 1
                assert level == self.finished_level_count, "a level finishes twice, or out of order"
                if isinstance(event, e.LevelCleared):
                    self._check_level_evidence(run)
            case e.GatePassed(seat_name):
                assert not run.seats[seat_name].turns, "a gate passes while the turn is running"
                assert not (run.current.has_exclusive_gate and run.open_turn_count), "a gate command runs beside a turn"
            case e.LevelClosing():
                assert not any(seat.turns for seat in run.seats.values()), "a merge starts while a turn is running"
            case e.VerificationRecorded() | e.VerifyFailed():
                assert not run.needs_baseline, "tests are judged without a baseline"
            case e.RunStopped(state):
                assert not self.simulation.hosts, "a process outlives its run"
                assert state != "cleared" or self.finished_level_count == len(run.levels), (
                    "a run clears with unfinished levels"
                )
            case e.ApprovalDecided(id=name, allowed=True):
                assert run.pending_approvals[name].request.detail in self.approved_details, (
                    "an approval that nobody gave"
                )

    def _check_level_evidence(self, run):
        progress = run.current
        assert list(progress.members) == run.resolve_roster(progress.level)
        for seat_name, member in progress.members.items():
            assert member.outcome, "a level clears without a member"
            has_evidence = (
                not progress.has_gate
                or member.outcome == "blocked"
                or _get_check_subject(run, seat_name) in self.passed_checks
            )
            assert has_evidence, "a level clears without its gate"
        is_checked = progress.level.verify or run.must_run_tests
        assert not is_checked or _get_check_subject(run, None) in self.passed_checks, "a level clears unverified"

    def check_acknowledged(self):
        attempts, logged = {}, set()
        for _, event in self.simulation.log:
            if isinstance(event, e.AttemptStarted):
                attempts[event.hero] = event.attempt
            elif isinstance(event, e.CheckedIn) and event.by == "hero":
                logged.add((event.hero, event.level, attempts[event.hero]))
        assert self.acknowledged_check_ins <= logged, "an acknowledged check-in is not in the log"


def _get_check_subject(run, seat_name):
    """Identify what a check covers: the attempt of `seat_name`, or of every member if that is None."""
    members = run.current.members
    return run.level_number, tuple((name, m.attempts) for name, m in members.items() if seat_name in (None, name))


def check_indexes(run):
    members = run.current.members
    assert run.awaited_seats.keys() == {seat_name for seat_name, m in members.items() if m.state != "in"}
    assert run.due_seats.keys() == {seat_name for seat_name, m in members.items() if m.state == "due"}
    assert run.gated_seats.keys() == {seat_name for seat_name, m in members.items() if m.state == "judging"}
    assert run.open_turn_count == sum(len(seat.turns) for seat in run.seats.values())
    assert run.host_count == sum(seat.host is not None for seat in run.seats.values())
    assert run.current.mail_seats.keys().isdisjoint(members)
    assert all(len(seat.turns) <= 2 for seat in run.seats.values())
