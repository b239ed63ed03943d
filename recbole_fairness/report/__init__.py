"""Tables, plots and pages, made from plain results."""
