# The variables are in roles/verified_guest/defaults/main.yml.
- name: Take a host to a verified guest
  hosts: "{{ gpuvm_hosts | default('all') }}"
  become: true
  gather_facts: false
  roles:
    - gpuvm.gpuvm.verified_guest
