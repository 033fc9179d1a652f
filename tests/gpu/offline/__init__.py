"""Builds the Triton kernels for real cards without one. The launchers run, and no kernel does.

__main__.py        the command, which shares the work among processes and sums it up
targets.py         the cards, and the patches that make CPU tensors pass for theirs
plans.py           which cases each target gets, in the quick subset and in the full matrix
cases.py           the calls that make the launchers build their kernels
worker.py          runs one operation's cases for one target
checks.py          what a build must not do
hazards.py         the patterns in a kernel's IR that Triton or ptxas compile wrongly
loads.py           the width of the instructions that load rows
ir.py              a reader for the text of Triton's IR
faulty_kernels.py  small kernels with one fault each, which show that the checks can fail
"""
