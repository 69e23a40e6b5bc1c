"""A stage's capabilities, enforced by bubblewrap.

`filesystem_layout` turns a `Confinement` into a mount table, and `launch` wraps a command or an agent in it.
`claude` and `codex` configure an `AgentSandbox` for their program, and `permissions` answers that agent's requests.
"""

from heroes.sandbox.bubblewrap import require_sandbox as require_sandbox
from heroes.sandbox.confinement import Confinement as Confinement
from heroes.sandbox.launch import confine_agent as confine_agent
from heroes.sandbox.launch import confine_command as confine_command
from heroes.sandbox.launch import require_confinable_agent as require_confinable_agent
from heroes.sandbox.permissions import authorize_confined_action as authorize_confined_action
