"""Version numbers. Imports nothing, so `rocky --version` starts at once."""

PACKAGE_VERSION = "0.1.0"

# The version of Rocky's command line that this engine implements. Clients check it.
CONTRACT_VERSION = "1.74.0"
