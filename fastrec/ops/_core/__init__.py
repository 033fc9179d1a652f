"""What every operation shares, from its public function down to its launcher.

    description.py    what an operation says about itself: arguments, checks, result, formula
    operation.py      the dispatch, which sends each call to the formula or to a kernel
    backends.py       whether C++, Triton or neither serves a tensor
    autograd.py       the autograd rule
    library.py        the operators in `torch.ops.fastrec`, for `torch.compile`
    plain_tensors.py  which calls may skip torch's dispatcher
    autocast.py, checks.py, torch_compat.py

A call takes four steps. For `ipnn` they are `nn.InnerProduct.forward`, the function `ops.ipnn`, the
autograd function from autograd.py, and the launcher `forward` in ops/ipnn/cpu.py or gpu.py.
"""
