"""What every process shares: stored types, messages, their transport, and access to the operating system."""
