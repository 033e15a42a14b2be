"""The part of the benchmark that runs in each contender's environment.

It may find only Python 3.9, torch 2.0 and NumPy there, so it imports nothing else at the top,
not even the rest of vis4d_ops.
"""
