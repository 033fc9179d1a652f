"""Runs fastrec's own set-up work apart from whatever the caller has switched on."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def in_new_thread[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Calls `function` in a thread of its own, and waits for its result.

    torch keeps its modes by thread, so the function sees no autocast, inference mode, dispatch mode
    or saved-tensor hook, and autograd works even if the caller is a registered operator. Its GPU
    memory also stays out of the pool into which `torch.compile` records CUDA graphs.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
