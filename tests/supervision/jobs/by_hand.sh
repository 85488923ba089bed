#!/usr/bin/env bash
# by_hand.sh WORLD_SIZE "RANKS" COMMAND...: ranks with no launcher, so nothing ends the rest when one dies.
export WORLD_SIZE=$1 MASTER_ADDR=127.0.0.1
ranks=$2
shift 2
pids=()
for rank in $ranks; do
    RANK=$rank "$@" &
    pids+=($!)
done
status=0
for pid in "${pids[@]}"; do
    wait "$pid" || status=1
done
exit $status
