# Copy to .github/workflows/. The runner is on the GPU server, with its account in the libvirt group, and the cards
# have had one `sudo gpuvm bind`. A runner takes one job at a time, so start as many as jobs should run side by side.
# Steps run on the server itself: do not let pull requests from forks reach this runner.
name: GPU tests

on:
  push:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 190  # longer than --timeout, so that gpuvm ends the job and cleans up
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false  # the folder goes to the guest

      # With exec, the signal of a cancelled workflow reaches gpuvm.
      - name: Test in a fresh VM
        run: >-
          exec gpuvm run ubuntu-cuda --count 2 --min-memory 40G --wait 2h --timeout 3h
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
