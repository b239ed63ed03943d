"""The commands as Python calls. Like the command line, they write a page beside their files."""
