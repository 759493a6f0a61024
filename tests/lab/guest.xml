<domain type='kvm'>
  <name>vm</name>
  <memory unit='MiB'>384</memory>
  <vcpu>1</vcpu>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>/opt/lab/guest/vmlinux</kernel>
    <initrd>/opt/lab/guest/initrd</initrd>
    <cmdline>console=ttyS0 quiet norandmaps mitigations=off cryptomgr.notests no_timer_check init_on_alloc=0 rodata=off nosoftlockup</cmdline>
  </os>
  <features>
    <acpi/>
  </features>
  <cpu mode='host-passthrough'/>
  <devices>
    <controller type='usb' model='none'/>
    <interface type='network'>
      <source network='lab'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>
    <serial type='pty'>
      <log file='/var/log/libvirt/qemu/vm-console.log'/>
    </serial>
    <channel type='unix'>
      <target type='virtio' name='org.qemu.guest_agent.0'/>
    </channel>
    <graphics type='vnc' autoport='yes' listen='127.0.0.1' passwd='lab-only'/>
    <video>
      <model type='none'/>
    </video>
    <memballoon model='none'/>
  </devices>
</domain>
