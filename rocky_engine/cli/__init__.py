"""The `rocky` command. It parses flags and prints results; the use cases decide."""
