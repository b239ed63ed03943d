"""A model that is not in RecBole: its files and arrays, and the public classes that take them."""
