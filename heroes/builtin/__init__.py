"""The built-in agent: a model API, and the tools that the policy grants.

It runs in the host's process and has no shell. A tool returns a `Proposal`, which `authorization` checks and executes.
"""
