#!/bin/sh
# Runs `make test` on the working folder in a fresh guest with two GPUs, and exits with the status of `make test`.
# The guest of a failed job is kept for half an hour, with its GPUs. The only argument is the template's name.
# Your account must be in the libvirt group, which is as good as root. Bind the GPUs once with `sudo gpuvm bind`.

status=0
gpuvm run "${1:-cuda-template}" --count 2 --wait 2h --timeout 3h --keep-for 30m \
    --env CI=true \
    --copy-in . --copy-out results --result gpuvm-result.json \
    -- make test || status=$?

# The tests themselves can also exit with 124 or 125. In that case, "error" in gpuvm-result.json is null.
case $status in
0) echo "The tests passed." ;;
124) echo "Out of time; see gpuvm-result.json." >&2 ;;
125) echo "gpuvm could not run the tests, or fetch their results; see gpuvm-result.json." >&2 ;;
*) echo "The tests failed; see results/." >&2 ;;
esac
exit "$status"
