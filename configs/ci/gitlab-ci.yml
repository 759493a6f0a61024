# Runs `make test` in a fresh guest with two GPUs. Copy this file to .gitlab-ci.yml.
# The runner must be on the GPU host, with the shell executor, the tag gpuvm, and its account in the libvirt group.
# Bind the GPUs once with `sudo gpuvm bind`. Raise the runner's `concurrent` setting to run jobs in parallel.
# Scripts run on the host itself, and the libvirt group is as good as root. Give this runner only to trusted projects.
gpu-test:
  tags: [gpuvm]
  timeout: 3h 10m  # This is longer than --timeout, because GitLab keeps no artifacts of a job that it ends itself.
  script:
    - status=0
    - >-
      gpuvm run cuda-template --count 2 --needs tensor --wait 2h --timeout 3h
      --env CI=true --env CI_COMMIT_SHA
      --copy-in . --copy-out results --result gpuvm-result.json
      -- make test || status=$?
    # A retry cannot cure the error result-missing, so change its status from 125 to one that is not retried.
    - |
      if grep -A1 '"error": {' gpuvm-result.json | grep -q '"result-missing"'; then status=1; fi
    - exit "$status"
  retry:
    max: 1
    exit_codes: 125  # Retry only if gpuvm itself failed, and not if the tests failed.
  artifacts:
    when: always
    paths:
      - results/
      - gpuvm-result.json
