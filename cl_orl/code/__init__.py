"""Which code makes a run, so that a stored result is reused only if that code is the same."""
