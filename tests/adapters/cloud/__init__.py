"""The cloud adapters against stand-ins. No test here opens a connection."""
