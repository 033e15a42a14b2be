"""The exact answers and the cases that the tests, the self-check and the benchmark share."""
