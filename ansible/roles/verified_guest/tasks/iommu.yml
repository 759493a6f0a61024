# Whatever else is wrong, attach reports it.
- name: Ask doctor about the IOMMU
  ansible.builtin.command:
    argv: "{{ ['gpuvm', '--json', 'doctor'] + (['--gpu'] + gpuvm_gpus if gpuvm_gpus else []) }}"
  register: gpuvm_doctor
  changed_when: false
  failed_when: not gpuvm_doctor.stdout
  check_mode: false

# The fix tells a kernel argument from a setting of the firmware, which no reboot would cure.
- name: Change the kernel's command line
  vars:
    gpuvm_fixes: >-
      {{ (gpuvm_doctor.stdout | from_json).findings | default([])
         | selectattr('code', 'eq', 'iommu-off') | map(attribute='fix') | select('search', 'and reboot') | list }}
  when: gpuvm_fixes | length > 0
  block:
    - name: Ask for permission to reboot
      when: not gpuvm_allow_reboot | bool
      ansible.builtin.fail:
        msg: "The IOMMU is off [iommu-off]; fix: {{ gpuvm_fixes[0] }}, or set gpuvm_allow_reboot to have that done"

    - name: Turn the IOMMU on in GRUB's settings
      ansible.builtin.copy:
        src: gpuvm-iommu.cfg
        dest: /etc/default/grub.d/
        mode: "0644"

    - name: Stop, since the later checks need the reboot
      when: ansible_check_mode
      ansible.builtin.meta: end_host

    - name: Update GRUB
      ansible.builtin.command: update-grub

    - name: Reboot the host
      ansible.builtin.reboot:
        reboot_timeout: 1800
