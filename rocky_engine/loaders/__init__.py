"""Reads the files of a project, in each format that is supported."""
