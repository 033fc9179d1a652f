#!/usr/bin/env bash
# Checks that AddressSanitizer reports an overrun from one piece of scratch memory into the next, and
# accepts a write to a piece's last value. The argument is the sanitized build of overrun.cpp.
set -euo pipefail
export ASAN_OPTIONS=detect_leaks=0

for case in whole_lines odd_size on_heap after_reset partials; do
  "$1" $case last
  if report=$("$1" $case past 2>&1) || [[ $report != *use-after-poison* ]]; then
    echo "$case: the overrun was not reported as use-after-poison. $report" >&2
    exit 1
  fi
done
echo "AddressSanitizer reports overruns of scratch memory"
