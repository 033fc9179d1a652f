# Shared by the scripts beside it. They work in $work, outside the checkout, and keep what they
# download there for the next run.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=${FASTREC_WORK:-${TMPDIR:-/tmp}/fastrec-portability-$(id -u)}
bin=$root/.venv/bin
mkdir -p "$work"

# The operations' values and the optimizers, on small sizes.
quick=(-q -p no:cacheprovider "$root"/tests/ops/test_{values,formulas,lookups,text_cnn,linear}.py "$root/tests/optim")
small="not (large or long_batch or drawn or compil or True or bfloat16_pairs)"
