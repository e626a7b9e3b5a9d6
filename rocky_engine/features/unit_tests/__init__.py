"""`rocky test`: unit tests and trial builds, in a database in memory."""
