"""The figures of a source and its chains, the same for a run and for files."""
