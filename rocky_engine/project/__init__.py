"""The files of a project, read once into typed values."""
