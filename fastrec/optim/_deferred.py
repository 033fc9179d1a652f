"""`all_rows=True` at about the cost of the touched rows, for code that makes every read itself."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from fastrec.nn import FieldEmbedding
from fastrec.ops._embedding.fields import layout
from fastrec.ops.update_rows.backlog import Backlog
from fastrec.optim._sparse import SparseOptimizer


class DeferredSteps:
    """Has the optimizer leave the untouched rows of these tables behind until they are read.

    Call `catch_up` before each forward pass, and `catch_up_all` before anything else reads or
    writes the tables or `optimizer.state`. The optimizer's `step`, `state_dict` and
    `load_state_dict` catch up by themselves. The results have the same bits as without this class.

    It defers the steps of `all_rows` groups with sparse gradients, for float32 and float64 tables
    that the C++ kernels serve and that are large beside the batch. Any other step is taken at once.

    >>> from fastrec import optim
    >>> import torch
    >>> table, ids = FieldEmbedding([3], 1, sparse=True), torch.tensor([[1]])
    >>> optimizer = optim.Adam(table.parameters(), weight_decay=1e-5, all_rows=True)
    >>> deferred = DeferredSteps(optimizer, [table])
    >>> deferred.catch_up(ids)
    >>> table(ids).sum().backward()
    >>> optimizer.step()
    >>> deferred.catch_up_all()
    """

    def __init__(self, optimizer: SparseOptimizer, tables: Iterable[FieldEmbedding]) -> None:
        # A table that is deferred already keeps its backlog, which may hold steps.
        self._backlogs = {
            table: optimizer.backlogs.setdefault(table.weight, Backlog(table.weight))
            for table in tables
        }
        optimizer.register_state_dict_pre_hook(lambda _: self.catch_up_all())
        optimizer.register_load_state_dict_pre_hook(lambda *_: self.catch_up_all())

    def catch_up(self, ids: Tensor, widths: Sequence[int] | None = None) -> None:
        """Brings up to date the rows that `table(ids, widths=widths)` reads, in every table."""
        for table, backlog in self._backlogs.items():
            if table.weight.is_cpu:
                columns = table.widths if widths is None else widths
                backlog.catch_up(ids, layout(table.sizes, columns, table.weight.device))

    def catch_up_all(self) -> None:
        """Brings every row up to date, in one pass over the tables and their state."""
        for backlog in self._backlogs.values():
            backlog.catch_up_all()
