"""Replacements for the functions and compiled modules of other packages."""
