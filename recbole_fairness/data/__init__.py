"""Users' files: importers that write atomic files, and the reading of those."""
