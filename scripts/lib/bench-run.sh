# shellcheck shell=bash
# A job that does nothing, with its quick checks, against virsh and ssh with the same guest and a card of the same kind.
# Fails if a ratio misses its target.

/opt/lab/make-template 01:00.0
images=/var/lib/libvirt/images

# twin TEMPLATE defines the domain "bare" like a job's copy, with that job's MAC and seed, but with the other card.
twin() {
    local job
    gpuvm -q run "$1" --pool lab --boot-timeout 1s --keep-for 1h -- true 2>/dev/null || true
    job=$(virsh -q list --name)
    cp "$images/$job-seed.iso" $images/bare-seed.iso
    mac=$(virsh domiflist "$job" | grep -o '52:54:[0-9a-f:]*')
    backing=$(virsh -q domblklist "$1" | awk '{ print $2 }')
    virsh destroy "$job"
    gpuvm -q recover

    local seed="<disk type='file'><source file='$images/bare-seed.iso'/><target dev='vdb'/><readonly/></disk>"
    virsh dumpxml --inactive --security-info "$1" |
        sed "/<uuid>/d; s,<name>$1<,<name>bare<,; s,$backing,$images/bare.qcow2,
             s,<mac address='[^']*,<mac address='$mac,; s,</devices>,$seed&," | virsh define /dev/stdin
    gpuvm -q attach bare 02:00.0
}

guest() {
    ssh -o BatchMode=yes -o ControlMaster=auto -o ControlPath=ssh -o ControlPersist=yes \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$address" "$@" 2>/dev/null
}

# It reads dnsmasq's file, since a virsh for each look would take the guest's CPU, and flatter gpuvm.
start_and_log_in() {
    virsh start bare
    until address=$(awk -F '"' -v mac="$mac" '$2 == "ip-address" { ip = $4 } $4 == mac { print ip }' \
        /var/lib/libvirt/dnsmasq/virbr0.status) && [[ -n $address ]] && guest true; do
        sleep 0.5
    done
}

# bare TEMPLATE times one boot for two baselines: with the wait for cloud-init, and without it.
bare() {
    qemu-img create -q -f qcow2 -F qcow2 -b "$backing" $images/bare.qcow2
    rm -f boot init end ssh
    timed boot start_and_log_in
    timed init guest 'cd /run/cloud-init; while [ -e status.json ] && [ ! -e result.json ]; do sleep 0.5; done'
    timed end virsh destroy bare
    echo $(($(<boot) + $(<end))) >>"$1.theirs"
    echo $(($(<boot) + $(<init) + $(<end))) >>"$1-ready.theirs"
}

last_seconds() {
    awk '{ last = $1 } END { printf "%.1f s", last / 1e6 }' "$1"
}

# compare TEMPLATE ROUNDS shows each round, since boots vary. Two guests at once can crash the lab.
compare() {
    local round
    twin "$1"
    for ((round = 0; round < $2; round++)); do
        bare "$1"
        timed "$1.ours" gpuvm -q run "$1" --pool lab --result job.json -- true
        echo "$1: bare $(last_seconds "$1.theirs"), run $(last_seconds "$1.ours");" \
            "$(sed -n '/^  "seconds"/,/}/p' job.json | tr -d ' \n"')" >&3
    done
    gpuvm -q detach bare
    virsh undefine bare
}

status=0
compare debian 7
report debian 'start, ssh, destroy' 1.1 || status=1

# A job waits for cloud-init, which goes on after sshd has answered.
compare cloud 3
report cloud 'start, ssh, destroy' none
cp cloud.ours cloud-ready.ours
report cloud-ready 'also cloud-init' 1.1 || status=1
[[ $status -eq 0 ]]
