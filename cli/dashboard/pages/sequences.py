"""The sequences page: running a sequence, and the recent runs."""

from starlette.responses import Response

from cli.actions.sequences import get_sequence_listings, prepare_sequence_request
from cli.dashboard.pages.launching import submit_start_request
from cli.dashboard.request_context import MAX_RECENT_ROWS, RequestContext, RouteRegistry

routes = RouteRegistry()


@routes.register_page("/sequences")
def render_sequences_page(context: RequestContext) -> Response:
    runs = context.client.reader.list_runs(kind="sequence", limit=MAX_RECENT_ROWS)
    return context.render_page("sequences", sequences=get_sequence_listings(context.client), runs=runs)


@routes.register_form("/sequences/run")
def handle_run_sequence(context: RequestContext) -> str:
    sequence_id = context.get_field("sequence_id")
    with prepare_sequence_request(context.client, sequence_id, {}, context.add_flash_message) as request:
        return submit_start_request(context, request)
