"""What has changed since a caller last looked: definitions, sources and the ledger."""
