"""What every operation shares, from its public function down to its launcher.

    description.py   what an operation says about itself: arguments, checks, result, formula
    operation.py     the dispatch, which sends each call to the formula or to a kernel
    backends.py      whether C++, Triton or neither serves a tensor
    autograd.py      the autograd rule
    library.py       the operators in `torch.ops.fastrec`, for `torch.compile`
    fast_path.py     which calls may skip torch's dispatcher
    gpu_kernels.py   the Triton side of an operation, with the formula standing by
    self_check.py    the rule that a newly compiled kernel proves itself; trial.py has its inputs
    deferred_error.py  errors that a GPU kernel finds and the host raises later
    autocast.py, checks.py, constants.py, torch_compat.py

An eager call of `ipnn` that needs gradients goes through these functions:

    forward    nn.InnerProduct.forward → ops.ipnn → Operation.__call__ → AutogradRule.forward
               → Operation.launch_forward → `forward` in ops/ipnn/cpu.py or gpu.py
    backward   AutogradRule.backward → Operation.kernel_backward → BackwardOperator.__call__
               → Operation.launch_backward → `backward` in ops/ipnn/cpu.py or gpu.py

Under `torch.compile`, a mode or a tensor subclass, the operators of library.py stand in front of
`launch_forward` and `launch_backward`, and the rest is the same.
"""
