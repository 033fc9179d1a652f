# Settings for the scripts in this folder. They work in $work, outside the checkout, and keep what they
# download there for the next run.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=${FASTREC_WORK:-${TMPDIR:-/tmp}/fastrec-portability-$(id -u)}
bin=$root/.venv/bin
mkdir -p "$work"

# pytest's arguments and -k expression for an emulator, which is slow: the values and routes of the
# operations, and the optimizers, on small sizes only.
quick=(-q -p no:cacheprovider "$root"/tests/ops/test_{values,formulas,lookups,text_cnn,linear,cpu_routes}.py "$root/tests/optim")
small="not (large or long_batch or drawn or compil or True)"
