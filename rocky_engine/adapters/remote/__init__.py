"""What the adapters of servers share: others may write too, and each statement commits alone."""
