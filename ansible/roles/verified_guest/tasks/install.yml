# The apt module would first install python3-apt, even on a host that lacks nothing and has no network.
- name: Look for gpuvm and the packages
  ansible.builtin.shell: |
    command -v gpuvm >/dev/null || echo gpuvm
    for package in {{ gpuvm_packages | map('quote') | join(' ') }}; do
        dpkg-query --show --showformat '${db:Status-Status}\n' "$package" | grep -qx installed || echo "$package"
    done
  register: gpuvm_missing
  changed_when: ansible_check_mode and gpuvm_missing.stdout != ''
  check_mode: false

- name: Stop, since the later checks need what would be installed
  when: ansible_check_mode and gpuvm_missing.stdout != ''
  ansible.builtin.meta: end_host

- name: Install them
  when: gpuvm_missing.stdout != ''
  vars:
    gpuvm_absent: "{{ 'gpuvm' in gpuvm_missing.stdout_lines }}"
    gpuvm_copy: "{{ gpuvm_folder.path }}/gpuvm.deb"
    gpuvm_wanted: >-
      {{ gpuvm_missing.stdout_lines | reject('eq', 'gpuvm') | list + ([gpuvm_copy] if gpuvm_absent else []) }}
  environment:
    DEBIAN_FRONTEND: noninteractive
  block:
    - name: Fail if gpuvm_deb is not set
      when: gpuvm_absent and not gpuvm_deb
      ansible.builtin.fail:
        msg: The host has no gpuvm. Set gpuvm_deb to the path of gpuvm_VERSION_ARCH.deb.

    - name: Make a folder for gpuvm's package
      when: gpuvm_absent
      ansible.builtin.tempfile:
        state: directory
      register: gpuvm_folder

    # Without realpath, a relative path would be looked for inside the collection.
    - name: Copy gpuvm's package
      when: gpuvm_absent
      ansible.builtin.copy:
        src: "{{ gpuvm_deb | expanduser | realpath }}"
        dest: "{{ gpuvm_copy }}"
        mode: "0644"

    # A host that has just booted is often updating its package lists itself, so this task retries.
    - name: Update the package lists
      ansible.builtin.command: apt-get update
      register: gpuvm_update
      until: gpuvm_update is succeeded
      retries: 5
      delay: 10

    - name: Install the packages
      ansible.builtin.command:
        argv: "{{ ['apt-get', 'install', '--yes', '--no-remove', '-o', 'DPkg::Lock::Timeout=600'] + gpuvm_wanted }}"
  always:
    - name: Remove the folder
      when: gpuvm_folder.path is defined
      ansible.builtin.file:
        path: "{{ gpuvm_folder.path }}"
        state: absent
