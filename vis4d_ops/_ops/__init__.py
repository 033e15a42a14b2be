"""A module for each family of operators: its functions and what torch needs to differentiate it."""
