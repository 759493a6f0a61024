# shellcheck shell=bash
# Runs in the lab, and compares the times of attach and list with virsh. Fails if a ratio misses its target.
set -euo pipefail
cd "$(mktemp -d)"
exec 3>&1 >/dev/null

# timed FILE COMMAND... runs the command, and appends the microseconds that it took to FILE.
timed() {
    local start=${EPOCHREALTIME/./}
    "${@:2}" </dev/null
    echo $((${EPOCHREALTIME/./} - start)) >>"$1"
}

median() {
    sort -n "$1" | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'
}

# report NAME BASELINE-NAME TARGET prints both medians and their ratio, and fails if the ratio is above TARGET.
report() {
    awk -v name="$1" -v other="$2" -v target="$3" -v ours="$(median "$1.ours")" -v theirs="$(median "$1.theirs")" \
        -v runs="$(wc -l <"$1.ours")" 'BEGIN {
        ratio = ours / theirs
        printf "%-11s %6.0f ms   %-22s %6.0f ms   ratio %.2f (target %s, medians of %d)\n",
            name, ours / 1000, other, theirs / 1000, ratio, target, runs
        exit ratio > target
    }' >&3
}

# The hand-written XML gives the same guest slot as gpuvm does, on a port that is there already.
virsh dumpxml --inactive --security-info vm >plain.xml
port=$(grep -o "index='[0-9]*' model='pcie-root-port'" plain.xml | tail -n 1 | tr -dc 0-9)
for function in 0 1; do
    cat >"hostdev$function.xml" <<END
<hostdev mode='subsystem' type='pci' managed='no'>
  <source><address domain='0' bus='1' slot='0' function='$function'/></source>
  <address type='pci' bus='$port' slot='0' function='$function' multifunction='on'/>
</hostdev>
END
done

for _ in $(seq 21); do
    timed attach.ours gpuvm attach vm 01:00.0
    gpuvm detach vm
    udevadm settle
    timed attach.theirs virsh 'nodedev-detach pci_0000_01_00_0; nodedev-detach pci_0000_01_00_1;
        attach-device vm hostdev0.xml --config; attach-device vm hostdev1.xml --config'
    [[ $(virsh dumpxml vm | grep -c '<hostdev') -eq 2 ]]
    virsh 'define plain.xml; nodedev-reattach pci_0000_01_00_0; nodedev-reattach pci_0000_01_00_1'
    udevadm settle
done

gpuvm attach vm 01:00.0
udevadm settle
for _ in $(seq 61); do
    timed list.ours gpuvm list --all-vendors
    timed list.theirs virsh nodedev-list
done
gpuvm detach vm

missed=0
report attach 'one virsh process' 1.5 || missed=1
report list 'virsh nodedev-list' 1 || missed=1
exit $missed
