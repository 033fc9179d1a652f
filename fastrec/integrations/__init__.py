"""`accelerate`, and one module for each library whose layers it knows.

A library's module lists its `LAYERS`. forwards.py has what their new forward passes share.
"""
