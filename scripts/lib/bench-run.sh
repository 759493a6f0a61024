# shellcheck shell=bash
# A job that does nothing, with its quick checks, against virsh and ssh with the same guest and a card of the same kind.
# Fails if a ratio misses its target.

/opt/lab/make-template 01:00.0
images=/var/lib/libvirt/images
echo 520 >/proc/sys/vm/nr_hugepages

# The emulated IOMMU takes up to half a minute to map a guest's small pages, which would pad both sides.
use_huge_pages() {
    virsh dumpxml --inactive --security-info "$1" | sed 's,<vcpu,<memoryBacking><hugepages/></memoryBacking>&,' |
        virsh define /dev/stdin
}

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

job() {
    timed "$1.ours" gpuvm -q run "$1" --pool lab --result job.json -- true
}

# compare TEMPLATE ROUNDS lets the sides take turns to go first. Two guests at once can crash the lab.
compare() {
    local round sides=(bare job)
    use_huge_pages "$1"
    twin "$1"
    for ((round = 0; round < $2; round++)); do
        "${sides[round % 2]}" "$1"
        "${sides[1 - round % 2]}" "$1"
        echo "$1: bare $(last_seconds "$1.theirs"), run $(last_seconds "$1.ours");" \
            "$(sed -n '/^  "seconds"/,/}/p' job.json | tr -d ' \n"')" >&3
    done
    gpuvm -q detach bare
    virsh undefine bare
}

# report_means NAME BASELINE-NAME TARGET. Boots vary widely, and a median would need more rounds.
report_means() {
    paste "$1.ours" "$1.theirs" | awk -v name="$1" -v other="$2" -v target="$3" '
        { ours += $1; theirs += $2; our[NR] = $1; their[NR] = $2 }
        END {
            ratio = ours / theirs
            for (round in our) squares += (our[round] - ratio * their[round]) ^ 2
            error = sqrt(squares * NR / (NR - 1)) / theirs
            printf "%-11s %5.1f s   %-20s %5.1f s   ratio %.3f, standard error %.3f (target %s, means of %d)\n",
                name, ours / NR / 1e6, other, theirs / NR / 1e6, ratio, error, target, NR
            exit target != "none" && ratio > target
        }' >&3
}

status=0
compare debian 30
report_means debian 'start, ssh, destroy' 1.1 || status=1

# A job waits for cloud-init, which goes on after sshd has answered.
compare cloud 4
report_means cloud 'start, ssh, destroy' none
cp cloud.ours cloud-ready.ours
report_means cloud-ready 'also cloud-init' none
[[ $status -eq 0 ]]
