"""The entry point of a local host, which the coordinator launches."""

import sys
from pathlib import Path

from bus.errors import VersionError
from bus.messages import GetSeatConfig, HostId
from bus.system import daemon
from bus.system.project import Project
from bus.transport.pipes import PipeConnection
from heroes.host.coordinator_client import HostCoordinatorClient
from heroes.host.process_lifecycle import detach_stdio, run_until_first_exit, spawn_reaper
from heroes.host.seat_context import SeatContext
from heroes.host.seat_host import SeatHost

project_root, state_directory, run_id, seat_name, generation, liveness_fd = sys.argv[1:]
connection = PipeConnection(*detach_stdio())
spawn_reaper(int(liveness_fd))
project = Project(Path(project_root), Path(state_directory))
client = HostCoordinatorClient(project, HostId(run_id, seat_name, int(generation)), connection)


def serve_seat() -> None:
    try:
        seat = SeatContext(project, client, client.send_request(GetSeatConfig(client.host_id)))
    except VersionError:
        # Every host of this coordinator would fail the same way. Stopping it parks its runs and uses no retry.
        print("quest: stopping the coordinator, since quest was upgraded while it was running.", flush=True)
        daemon.stop_coordinator(project)
        raise
    run_until_first_exit(lambda: SeatHost(seat).serve_turns(), lambda: client.send_request(client.registration_request))


run_until_first_exit(serve_seat)
