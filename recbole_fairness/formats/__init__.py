"""What earlier releases stored. No other package knows an old format."""
