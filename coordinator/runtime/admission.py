"""Starting runs: one quest at a time, and one run at a time in the user's checkout."""

import re
import resource

from bus import limits
from bus.errors import QuestError, UsageError
from bus.events import RunAdmitted
from bus.masking import mask_struct, register_secrets
from bus.messages import StartRun
from bus.specs import EVERYONE, USER, Plan, RunSpec
from bus.status import CHECKOUT_HELD
from coordinator.core.transaction import Transaction
from coordinator.runtime.run_repository import RunRepository
from coordinator.store.reader import PLAN_DOCUMENT

_EXCLUSIVE_KINDS = ("quest", "plan")
_RUN_ID = re.compile(r"[0-9a-f]{8,32}")
_DIRECTORY_NAME = re.compile(r"[^./\x00][^/\x00]{0,199}")
_DESCRIPTORS_PER_SEAT, _BASE_DESCRIPTORS = 7, 100


def start_run(repository: RunRepository, request: StartRun) -> str:
    """Return a line for each run that the new one replaced."""
    if repository.find_run(request.run):
        return ""
    register_secrets(request.env)
    request = mask_struct(request)
    spec = request.spec
    _validate_spec(request.run, spec)
    require_file_descriptors(len(spec.seats) + sum(len(loaded.run.seats) for loaded in repository.loaded_runs.values()))
    unfinished = [summary for summary in repository.list_unfinished() if not _is_finishing(repository, summary.run)]
    replaced = [summary for summary in unfinished if summary.kind == spec.kind and spec.kind in _EXCLUSIVE_KINDS]
    if replaced and not request.replace:
        raise QuestError(
            f"'{replaced[0].name}' (run {replaced[0].run}) is still {replaced[0].state}. "
            "Add --fresh to archive it and start a new one."
        )
    if spec.needs_checkout and spec.trigger is None:
        for holder in sorted(unfinished, key=lambda summary: -summary.checkout):
            if holder.checkout and holder not in replaced:
                raise QuestError(
                    f"The workspace is held by '{holder.name}' (run {holder.run}, {holder.state}). "
                    f"Wait for it, or release it with `quest abort {holder.run}`."
                )
    for summary in replaced:
        reason = f"Archived: run {request.run} replaced it."
        repository.execute_command(repository.get_run(summary.run), Transaction.stop_run, "aborted", "replaced", reason)
    if request.plan is not None:
        repository.write_document(PLAN_DOCUMENT, Plan(request.plan, spec.goal))
    elif request.from_plan:
        repository.write_document(PLAN_DOCUMENT, None)
    repository.create_run(request.run, spec).env = request.env
    admit_queued_runs(repository)
    return "\n".join(f"Archived '{summary.name}' (run {summary.run})." for summary in replaced)


def admit_queued_runs(repository: RunRepository) -> None:
    queued = [loaded for loaded in repository.loaded_runs.values() if loaded.is_queued]
    if not queued:
        return
    is_checkout_free = all(summary.checkout != CHECKOUT_HELD for summary in repository.list_unfinished())
    for loaded in sorted(queued, key=lambda loaded: (loaded.run.spec.trigger is not None, loaded.number)):
        if not loaded.run.spec.needs_checkout:
            repository.emit_event(loaded, RunAdmitted())
        elif is_checkout_free:
            repository.emit_event(loaded, RunAdmitted())
            is_checkout_free = False


def _is_finishing(repository: RunRepository, run_id: str) -> bool:
    loaded = repository.loaded_runs.get(run_id)
    return bool(loaded and loaded.run.stopping and loaded.run.stopping.state != "parked")


def _validate_spec(run_id: str, spec: RunSpec) -> None:
    """Check what the state machine assumes. The sender has already validated the definitions in full."""
    levels, seat_names = spec.questline.levels, [seat.name for seat in spec.seats]
    if not 1 <= len(levels) <= limits.MAX_LEVELS or not 1 <= len(seat_names) <= limits.MAX_SEATS:
        raise UsageError(f"A run has 1 to {limits.MAX_LEVELS:,} levels and 1 to {limits.MAX_SEATS} seats.")
    for names in (seat_names, [level.id for level in levels]):
        if len(set(names)) < len(names) or not all(map(_DIRECTORY_NAME.fullmatch, names)):
            raise UsageError("Seat names and level ids must be distinct, and valid as directory names.")
    if not _RUN_ID.fullmatch(run_id) or {USER, EVERYONE} & set(seat_names):
        raise UsageError("The run's id, or a seat's name, is not allowed.")
    party_names = {*seat_names, *(seat.hero.name for seat in spec.seats)}
    if any(level.roster and party_names.isdisjoint(level.roster) for level in levels):
        raise UsageError("A level's roster names nobody in the party.")


def require_file_descriptors(seat_count: int) -> None:
    """ZeroMQ aborts the process when it runs out of descriptors."""
    limit, needed = (
        resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        _BASE_DESCRIPTORS + _DESCRIPTORS_PER_SEAT * seat_count,
    )
    if limit != resource.RLIM_INFINITY and needed > limit:
        raise UsageError(
            f"The coordinator needs {needed} open files, {_DESCRIPTORS_PER_SEAT} of them for each seat, "
            f"and the limit is {limit}. Raise `ulimit -Hn` and run `quest daemon stop`."
        )
