"""The algorithm, with no transport and no files. docs/architecture.md has a map of its folders."""
