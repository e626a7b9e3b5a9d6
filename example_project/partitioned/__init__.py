"""Daily and monthly partitions over the example's flights, as a second project."""
