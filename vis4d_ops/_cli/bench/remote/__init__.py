"""The part of the benchmark that runs in each contender's environment.

That environment may have only Python 3.9, torch 2.0 and NumPy. These modules therefore import
anything else, including the rest of vis4d_ops, only inside functions.
"""
