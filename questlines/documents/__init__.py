"""Parses files into plain data in which every value can be traced to its line.

Readers never raise on bad input. They append to a list of problems and continue with the valid
part, so that the user sees every problem at once.
"""
