"""Why an attempt failed, a run stopped or a path was not merged, as codes.

Programs branch on the code, and never on the message. The codes are stored in events: add to them, and rename none.
"""

from typing import Literal

from msgspec import Struct

type FailureKind = Literal[
    "unknown",  # also any failure that was stored without a code
    # Reported by a host.
    "agent_error",
    "authentication",
    "billing",
    "context_overflow",
    "conversation_busy",
    "conversation_rejected",
    "model_unavailable",
    "provider_unavailable",
    "rate_limit",
    "script_error",
    "approval_denied",
    # Decided by the coordinator.
    "no_check_in",
    "timeout",
    "host_lost",
    "gate_rejected",
    # These repeat an attempt without using up a retry.
    "crash",
    "merge_conflict",
    "work_returned",
    "run_stopped",
    "blocked",
]
type StopCode = Literal[
    "unknown",  # stored without a code
    "completed",
    "user_request",
    "hero_request",
    "replaced",
    "consent_revoked",
    "coordinator_stopped",
    "environment_lost",
    "cluster_unavailable",
    "token_budget",
    "time_budget",
    "cost_budget",
    "provider_limit",
    "agent_unavailable",
    "level_blocked",
    "external_effects_unknown",
    "job_failed",
    "verify_failed",
]
type WithheldKind = Literal[
    "secret", "env_file", "local", "link", "dependencies", "too_large", "too_many", "ignored", "submodule"
]


class WithheldPath(Struct, frozen=True, omit_defaults=True):
    """A file, or a directory with a trailing slash, that a hero changed and that is not committed."""

    path: str
    kind: WithheldKind
    variable: str = ""  # the one that holds the secret

    @property
    def is_work(self) -> bool:
        """Whether the branch may be incomplete without it."""
        return self.kind not in ("env_file", "local", "link", "dependencies")


class Failure(Struct, frozen=True, omit_defaults=True):
    kind: FailureKind
    message: str = ""
    retry_at: float | None = None  # Unix time at which the provider says that it accepts requests again
