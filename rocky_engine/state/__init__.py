"""The state store: the ledger of runs, and the baselines that the skip gate compares with."""
