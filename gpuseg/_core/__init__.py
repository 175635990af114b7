"""The conventions that every stage shares: checks, batches, chunks, precision and options."""
