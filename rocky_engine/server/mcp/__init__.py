"""`rocky mcp`: the reports, and a way to pause a schedule, as tools for an agent."""
