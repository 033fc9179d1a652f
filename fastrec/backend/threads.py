"""Runs fastrec's own set-up work apart from whatever the caller has switched on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

THREAD_NAME = "fastrec set-up"


def in_new_thread[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Calls `function` in a thread of its own, and waits for its result.

    torch keeps its modes by thread, so the function sees no autocast, inference mode, dispatch mode
    or saved-tensor hook, and autograd works even if the caller is a registered operator. Its GPU
    memory also stays out of the pool into which `torch.compile` records CUDA graphs.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    # An executor would refuse the work once the program's main thread has ended.
    thread = threading.Thread(target=run, name=THREAD_NAME)
    thread.start()
    thread.join()
    return outcome.result()
