"""Sensors that watch a project's files, its sources and its ledger."""
