- name: List the domains
  ansible.builtin.command: virsh -q list --all --name
  register: gpuvm_domains
  changed_when: ansible_check_mode and gpuvm_domain | string not in gpuvm_domains.stdout_lines
  check_mode: false

- name: Define the missing domain
  when: gpuvm_domain | string not in gpuvm_domains.stdout_lines
  block:
    - name: Fail if gpuvm_domain_xml is not set
      when: not gpuvm_domain_xml
      ansible.builtin.fail:
        msg: The host has no domain '{{ gpuvm_domain }}'. Set gpuvm_domain_xml to a file that defines it.

    - name: Stop, since the later checks need the domain
      when: ansible_check_mode
      ansible.builtin.meta: end_host

    - name: Define the domain
      ansible.builtin.command:
        cmd: virsh -q define /dev/stdin
        stdin: "{{ lookup('ansible.builtin.file', gpuvm_domain_xml | expanduser | realpath) }}"

# Debian leaves libvirt's default network off, and a domain that uses it would not start.
- name: Find the domain's networks that are off
  ansible.builtin.shell: |
    interfaces=$(virsh -q domiflist --inactive --domain {{ gpuvm_domain | quote }}) || exit
    for network in $(echo "$interfaces" | awk '$2 == "network" { print $3 }' | sort -u); do
        virsh -q net-list --inactive --name | awk -v name="$network" '$1 == name { print $1 }'
    done
  register: gpuvm_networks
  changed_when: ansible_check_mode and gpuvm_networks.stdout != ''
  check_mode: false

- name: Start them, now and at each boot
  ansible.builtin.shell: virsh -q net-start {{ item | quote }} && virsh -q net-autostart {{ item | quote }}
  loop: "{{ gpuvm_networks.stdout_lines }}"
