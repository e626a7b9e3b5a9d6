"""One module for each command of `rocky`. Each exposes `command`."""
