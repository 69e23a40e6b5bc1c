"""Serving the verbs as MCP tools on stdio."""

import os
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, stdio_server, types
from mcp.server import Server

from bus.errors import QuestError, format_suggestion
from heroes.toolkit import fifo_client
from heroes.toolkit.verb_tools import VerbTool


def serve_tools(tools: Mapping[str, VerbTool], execute_verb: Callable[[list[str]], str]) -> None:
    """Serve until the client closes stdin. `execute_verb` is called with an argv, on a worker thread."""
    definitions = [
        types.Tool(name=name, description=tool.description, input_schema=tool.input_schema)
        for name, tool in tools.items()
    ]

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=definitions)

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in tools:
            message = f"There is no tool '{call.name}'.{format_suggestion(call.name, tools)}"
            raise MCPError(types.INVALID_PARAMS, message)
        try:
            argv = tools[call.name].build_argv(call.arguments or {})
            output, is_error = await anyio.to_thread.run_sync(execute_verb, argv), False
        except QuestError as error:
            output, is_error = str(error), True
        return types.CallToolResult(content=[types.TextContent(text=output)], is_error=is_error)

    async def run_server() -> None:
        server = Server("quest", version=version("quest"), on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (requests, replies):
            await server.run(requests, replies, server.create_initialization_options())

    anyio.run(run_server)


def execute_verb_as_hero(host_directory: str, argv: list[str]) -> str:
    # No tool takes a file, so a verb can request only the path `-`, which here is literal text.
    exit_code, output = fifo_client.call_verb(os.path.join(host_directory, "calls"), argv, read_file=lambda path: path)
    text = output.decode().removesuffix("\n")
    if exit_code:
        raise QuestError(text)
    return text
