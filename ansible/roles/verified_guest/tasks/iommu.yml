# These tasks deal only with the IOMMU. The attach task reports any other fault of the host.
- name: Ask doctor about the IOMMU
  ansible.builtin.command:
    argv: "{{ ['gpuvm', '--json', 'doctor'] + (['--gpu'] + gpuvm_gpus if gpuvm_gpus else []) }}"
  register: gpuvm_doctor
  changed_when: false
  failed_when: not gpuvm_doctor.stdout
  check_mode: false

# A remedy of the kind firmware-setting is left to the attach task to report, since no reboot would cure it.
- name: Change the kernel's command line
  vars:
    gpuvm_iommu_findings: >-
      {{ (gpuvm_doctor.stdout | from_json).findings | default([]) | selectattr('code', 'eq', 'iommu-off')
         | selectattr('remedy', 'defined') | selectattr('remedy.kind', 'eq', 'kernel-arguments') | list }}
    gpuvm_iommu_finding: "{{ gpuvm_iommu_findings | first }}"
  when: gpuvm_iommu_findings | length > 0
  block:
    - name: Fail unless a reboot is allowed
      when: not gpuvm_allow_reboot | bool
      ansible.builtin.fail:
        msg: >-
          The IOMMU is off [iommu-off]; fix: {{ gpuvm_iommu_finding.fix }},
          or set gpuvm_allow_reboot to let the playbook do that

    - name: Make the folder for GRUB's settings
      ansible.builtin.file:
        path: /etc/default/grub.d
        state: directory
        mode: "0755"

    - name: Turn the IOMMU on in GRUB's settings
      ansible.builtin.template:
        src: gpuvm-iommu.cfg.j2
        dest: /etc/default/grub.d/gpuvm-iommu.cfg
        mode: "0644"

    - name: Stop, since the later checks need the reboot
      when: ansible_check_mode
      ansible.builtin.meta: end_host

    - name: Update GRUB
      ansible.builtin.command: update-grub

    - name: Reboot the host
      ansible.builtin.reboot:
        reboot_timeout: 1800
