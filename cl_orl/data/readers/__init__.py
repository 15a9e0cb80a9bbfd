"""One reader per file format. Each returns the rows as they were stored."""
