"""The handlers of the requests about runs. Each turns its request into a command of the state machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bus import messages as m
from bus.errors import QuestError
from bus.messages import PendingRequest, ReplySender
from bus.specs import Plan, Questline
from bus.status import StatusWindow
from bus.system.project import Project
from bus.wire import encode_json
from coordinator.core import approvals, attempts, chat, level_editing, run_control
from coordinator.core.state import SeatState
from coordinator.core.transaction import Transaction
from coordinator.queries import status_projection
from coordinator.runtime import admission, turn_messages
from coordinator.runtime.request_router import HandlerResult, RequestHandler, RequestRouter
from coordinator.runtime.run_repository import LoadedRun, RunRepository
from coordinator.store.reader import PLAN_DOCUMENT
lazy from coordinator.workspaces.checkout_push import push_checkout
lazy from coordinator.workspaces.command_runner import WorktreeCommandRunner, get_maintenance_capabilities
lazy from coordinator.workspaces.pushing import push_worktree
lazy from questlines.definitions.party_resolution import resolve_rosters
lazy from questlines.definitions.templates import load_template

# The requests that need nothing but their command.
_COMMANDS: dict[type[m.Request[Any]], Callable[[Transaction, Any], HandlerResult]] = {
    m.ClaimPaths: chat.claim_paths,
    m.FetchMail: chat.fetch_mail,
    m.SendMessage: chat.send_message,
    m.ReportUsage: run_control.record_usage,
    m.AbortRun: run_control.abort_run,
    m.PauseRun: lambda tx, _: run_control.pause_run(tx),
    m.DecideApproval: approvals.decide_approval,
    m.SaveSession: attempts.save_session,
}


class RunRequestHandlers:
    def __init__(self, project: Project, repository: RunRepository, router: RequestRouter) -> None:
        self._project, self._repository, self._router = project, repository, router
        self._turn_polls: dict[tuple[str, str], tuple[ReplySender, m.GetNextTurn]] = {}  # by run and seat
        self._approval_polls: dict[str, tuple[ReplySender, m.RequestApproval]] = {}  # by request key
        handlers: dict[type[m.Request[Any]], RequestHandler] = {
            m.CheckIn: self._check_in,
            m.StartRun: lambda _, request: admission.start_run(repository, request),
            m.ResumeRun: self._resume_run,
            m.GetStatus: self._get_status,
            m.GetStatusJson: self._get_status_json,
            m.EditLevels: self._edit_levels,
            m.RegisterHost: self._register_host,
            m.GetSeatConfig: self._get_seat_config,
            m.GetNextTurn: self._get_next_turn,
            m.ReportActivity: self._report_activity,
            m.RequestApproval: self._request_approval,
            m.AdoptQuestline: self._adopt_questline,
            m.PushBranch: self._push_branch,
        }
        handlers |= {request_type: partial(self._run_command, command) for request_type, command in _COMMANDS.items()}
        for request_type, handler in handlers.items():
            router.register_handler(request_type, handler)

    def answer_long_polls(self, loaded: LoadedRun) -> None:
        """Queue the replies to the long-poll requests that a change to this run has resolved."""
        run, outbox = loaded.run, self._router.outbox
        for seat_name in list(loaded.dirty_seats):
            if poll := self._turn_polls.get((run.id, seat_name)):
                seat = run.seats[seat_name]
                if seat.host is None or seat.host.stop_reason or seat.host.generation != poll[1].host.generation:
                    del self._turn_polls[run.id, seat_name]
                elif seat.turns:
                    del self._turn_polls[run.id, seat_name]
                    outbox.append((*poll, self._start_turn(loaded, seat)))
        for key, approval_poll in list(self._approval_polls.items()):
            if (approval := run.approvals.get(key)) and (decision := approval.decision):
                del self._approval_polls[key]
                outbox.append((*approval_poll, m.ApprovalDecision(decision.allowed, decision.reason)))

    def take_long_polls(self) -> list[PendingRequest]:
        """Remove and return the long-poll requests, to be handled again after a rollback."""
        polls: list[PendingRequest] = [*self._turn_polls.values(), *self._approval_polls.values()]
        self._turn_polls, self._approval_polls = {}, {}
        return polls

    def send_replies(self) -> None:
        """Call this only after the commit."""
        repository = self._repository
        for send_reply, request, reply in self._router.outbox:
            if type(request) is m.CheckIn and request.eager and type(reply) is m.Acknowledgement:
                loaded = repository.loaded_runs[request.host.run]
                # Built here, one at a time, so that the first hosts do not wait for the others' turns.
                if turn := repository.commit_policy.find_early_turn(loaded.run, request):
                    reply.next_turn = turn_messages.build_turn_request(loaded, request.host.seat, turn, None)
            send_reply(reply)
        self._router.outbox.clear()

    def _run_command(
        self, command: Callable[[Transaction, Any], HandlerResult], _: ReplySender, request: Any
    ) -> m.Reply | str:
        run_id = request.host.run if getattr(request, "host", None) else request.run
        return self._repository.execute_command(self._repository.get_run(run_id), command, request) or ""

    def _check_in(self, _: ReplySender, request: m.CheckIn) -> m.Acknowledgement:
        repository = self._repository
        loaded = repository.get_run(request.host.run)
        finished_count = loaded.run.finished_count
        reply = repository.execute_command(loaded, attempts.check_in, request)
        finished_level = loaded.run.finished_count > finished_count
        repository.commit_policy.record_check_in(loaded.run, request, finished_level=finished_level)
        return reply

    def _resume_run(self, _: ReplySender, request: m.ResumeRun) -> str:
        loaded = self._repository.get_run(request.run)
        was_parked = loaded.run.state == "parked"
        self._repository.execute_command(loaded, run_control.resume_run, request)
        if was_parked or loaded.env is None:
            self._repository.set_environment(loaded, request.env)
        return ""

    def _get_status(self, _: ReplySender, request: m.GetStatus) -> m.StatusReply:
        if (loaded := self._find_target_run(request.run, request.host)) is None:
            return m.StatusReply(StatusWindow(status_projection.build_plan_status(self._read_plan())))
        window = status_projection.build_status_window(self._project, loaded.run, loaded.activity, request.level_radius)
        return m.StatusReply(window)

    def _get_status_json(self, _: ReplySender, request: m.GetStatusJson) -> str:
        if (loaded := self._find_target_run(request.run, request.host)) is None:
            return encode_json(status_projection.build_plan_status(self._read_plan())).decode()
        return encode_json(status_projection.build_status(self._project, loaded.run, loaded.activity)).decode()

    def _edit_levels(self, _: ReplySender, request: m.EditLevels) -> m.Acknowledgement | str:
        repository, checked_in_turn = self._repository, 0
        if loaded := self._find_target_run(request.run, request.host):
            return repository.execute_command(loaded, level_editing.revise_run, request)
        plan, text = level_editing.revise_plan(self._read_plan(), request)
        if request.host:
            planning_run = repository.get_run(request.host.run)
            checked_in_turn = repository.execute_command(planning_run, level_editing.check_in_planner, request)
        repository.write_document(PLAN_DOCUMENT, plan)
        return m.Acknowledgement(text, checked_in_turn)

    def _find_target_run(self, run_id: str | None, host_id: m.HostId | None) -> LoadedRun | None:
        """Return None if the request is about the plan: it names no run, or comes from a planning run."""
        if run_id is None or (host_id and self._repository.get_run(host_id.run).run.spec.planning):
            return None
        return self._repository.get_run(run_id)

    def _read_plan(self) -> Plan:
        return self._repository.read_document(PLAN_DOCUMENT, Plan) or Plan()

    def _register_host(self, _: ReplySender, request: m.RegisterHost) -> None:
        loaded, seat = self._repository.require_seat(request.host)
        self._repository.execute_command(loaded, attempts.confirm_turn_started, seat, request.turn)
        if loaded.env is None or loaded.env_is_borrowed:
            self._repository.set_environment(loaded, request.env)

    def _get_seat_config(self, _: ReplySender, request: m.GetSeatConfig) -> m.SeatConfig:
        loaded, seat = self._repository.require_seat(request.host)
        return turn_messages.build_seat_config(self._project, loaded, seat)

    def _get_next_turn(self, send_reply: ReplySender, request: m.GetNextTurn) -> None:
        loaded, seat_name = self._repository.get_run(request.host.run), request.host.seat
        self._repository.execute_command(loaded, attempts.end_turn, request)
        loaded.activity.pop(seat_name, None)
        self._turn_polls[loaded.run.id, seat_name] = (send_reply, request)
        self._repository.mark_dirty(loaded, seat_name)

    def _start_turn(self, loaded: LoadedRun, seat: SeatState) -> m.TurnRequest:
        turn, mailbox = seat.turns[0], None
        if seat.deliveries or seat.delivered_count < len(seat.inbox):
            mailbox = self._repository.execute_command(loaded, chat.deliver_mail, seat, f"turn-{turn.number}")
        return turn_messages.build_turn_request(loaded, seat.seat.name, turn, mailbox)

    def _report_activity(self, _: ReplySender, request: m.ReportActivity) -> str:
        loaded, seat = self._repository.require_seat(request.host)
        self._repository.execute_command(loaded, attempts.confirm_turn_started, seat, request.turn)
        loaded.activity[seat.seat.name] = request.activity
        self._repository.revision += 1
        return ""

    def _request_approval(self, send_reply: ReplySender, request: m.RequestApproval) -> None:
        loaded = self._repository.get_run(request.host.run)
        self._repository.execute_command(loaded, approvals.request_approval, request)
        self._approval_polls[request.key] = (send_reply, request)
        self._repository.mark_dirty(loaded)

    def _adopt_questline(self, send_reply: ReplySender, request: m.AdoptQuestline) -> None:
        repository = self._repository
        seats = repository.require_seat(request.host)[0].run.spec.seats

        def load_questline() -> Questline:
            return resolve_rosters(load_template(self._project, request.template), seats)

        def adopt_questline(questline: Questline) -> m.Acknowledgement:
            loaded = repository.get_run(request.host.run)
            return repository.execute_command(loaded, level_editing.adopt_questline, request, questline)

        self._router.reply_after_work(send_reply, request, load_questline, adopt_questline)

    def _push_branch(self, send_reply: ReplySender, request: m.PushBranch) -> None:
        loaded, seat = self._repository.require_seat(request.host)
        turn = self._repository.execute_command(loaded, attempts.require_current_turn, seat, request.turn)
        run, env = loaded.run, loaded.get_environment()
        if not run.spec.push_verb:
            raise QuestError("A task pushes only through its agent's own git, which asks the user for approval.")
        if not turn.attempt or not run.levels[turn.level - 1].level.may_push:
            raise QuestError("This level does not have the `push` capability.")
        capabilities = get_maintenance_capabilities(progress.level for progress in run.levels)
        runner = WorktreeCommandRunner(self._project, run.id, capabilities)
        message = request.message or f"{run.name}: {run.levels[turn.level - 1].level.title}"

        def push_branch() -> str:
            if run.spec.isolation is None:
                return push_checkout(runner, env, seat.seat.hero.agent, request.paths, message)
            return push_worktree(run.spec.isolation, runner, env, message)

        self._router.reply_after_work(send_reply, request, push_branch, str)
