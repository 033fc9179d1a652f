"""Holds fastrec, and PyTorch with its libraries, to AVX2."""

import os
import sys

# Each of these is read at start-up.
VARIABLES = {
    "FASTREC_BACKEND": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def add_option(parser):
    parser.add_argument("--avx2", action="store_true", help="leave AVX-512 unused on both sides")


def restart_if_asked(options):
    """Starts the program again with the variables set, unless they are."""
    if options.avx2 and not VARIABLES.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | VARIABLES)
