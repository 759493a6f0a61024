# The domain's name. It is required.
gpuvm_domain: ""
# The PCI addresses of the domain's GPUs. If empty, gpuvm chooses one GPU, or as many as gpuvm_attach.count.
gpuvm_gpus: []

# Files on the control machine. Each is read only if the host lacks what it provides.
gpuvm_deb: ""
gpuvm_domain_xml: ""

gpuvm_packages:
  - libvirt-daemon-system
  - libvirt-clients
  - qemu-system-x86
  - qemu-utils
  - ovmf
  - dnsmasq-base
  - openssh-client
gpuvm_allow_reboot: false
gpuvm_prepare: true
gpuvm_connect: qemu:///system

# Further parameters of the modules. The login is for both prepare and verify.
gpuvm_attach: {}
gpuvm_login: {}
gpuvm_verify: {}
