"""The skip gate.

`inputs` works out what a model depends on, `observer` looks at those things, and `verdict`
compares what was seen with what the last build recorded.
"""
