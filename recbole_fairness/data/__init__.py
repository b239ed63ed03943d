"""Tables and atomic files in; users, items, labels and a frozen model out."""
