"""The driver for any agent that implements the Agent Client Protocol, such as Gemini CLI and opencode."""
