"""One module for each operation, whose `WORKLOAD` gives it its tests and its benchmarks.

Modules are found by listing this folder, so a new one needs no registration. A name that starts
with an underscore marks code that several share. `fm.py` is a short example to start from.
"""

import importlib
import pkgutil

from fastrec.bench.workload import Workload

WORKLOADS: dict[str, Workload] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").WORKLOAD
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
