"""Times whole processes against the database's own time and against other tools."""
