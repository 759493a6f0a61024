# Copy to .gitlab-ci.yml. The runner is on the GPU server, with the shell executor and the tag gpuvm. Its account is in
# the libvirt group, and the cards have had one `sudo gpuvm bind`. Raise `concurrent` to run jobs side by side.
# Scripts run on the server itself: give this runner only to projects that you trust.
gpu-test:
  tags: [gpuvm]
  timeout: 3h 10m  # longer than --timeout, since GitLab keeps no artifacts of a job that it ends itself
  script:
    - >-
      gpuvm run ubuntu-cuda --count 2 --needs tensor --wait 2h --timeout 3h
      --env CI=true --env CI_COMMIT_SHA
      --copy-in . --copy-out results --result gpuvm-result.json
      -- make test
  retry:
    max: 1
    exit_codes: 125  # gpuvm failed, and not the tests
  artifacts:
    when: always
    paths:
      - results/
      - gpuvm-result.json
