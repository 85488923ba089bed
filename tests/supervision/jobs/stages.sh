#!/usr/bin/env bash
# stages.sh PYTHON JOB: a Python that prepares, a short training that goes well, then the real one.
set -e
here=$(dirname "$0")
"$1" -c "print('prepared')"
FAULT= bash "$here/by_hand.sh" 1 0 "$@"
bash "$here/by_hand.sh" 2 "0 1" "$@"
"$1" -c "print('published')"
