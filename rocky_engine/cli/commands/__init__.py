"""One module for each command, named after it, with a click `command`.

A module's first line is its docstring, which `rocky --help` shows as the command's summary.
"""
