"""One module per family of operators, which registers them and has their public functions."""
