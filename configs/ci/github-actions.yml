# Runs `make test` in a fresh guest with two GPUs. Copy this file to .github/workflows/.
# The runner must be on the GPU host, with its account in the libvirt group. Bind the GPUs once with `sudo gpuvm bind`.
# A runner takes one job at a time, so start one runner for each job that should run in parallel.
# Steps run on the host itself, and the libvirt group is as good as root. Keep pull requests from forks off this runner.
name: GPU tests

on:
  push:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 190  # This is longer than --timeout, so that gpuvm itself ends the job and cleans up.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false  # The checkout is copied into the guest, so it must hold no token.

      # exec replaces the shell with gpuvm, so that gpuvm gets the signal when the workflow is cancelled.
      - name: Test in a fresh VM
        run: >-
          exec gpuvm run cuda-template --count 2 --min-memory 40G --wait 2h --timeout 3h
          --env CI=true --env GITHUB_SHA
          --copy-in . --copy-out results --result gpuvm-result.json
          -- make test

      - uses: actions/upload-artifact@v5
        if: always()
        with:
          name: gpu-results
          path: |
            results/
            gpuvm-result.json
