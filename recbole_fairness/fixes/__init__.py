"""A fix: a fitted chain with what it takes to store it, and to apply it to users by their ids."""
