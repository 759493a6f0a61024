# shellcheck shell=bash
# A job that does nothing, against virsh and ssh with the same guest and card. Fails if the ratio misses its target.

/opt/lab/make-template 01:00.0
virsh dumpxml --inactive --security-info agent | sed '/<uuid>/d; s,<name>agent<,<name>bare<,' | virsh define /dev/stdin
gpuvm attach bare 02:00.0

bare() {
    local address=
    virsh start bare
    until [[ -n $address ]]; do
        sleep 0.5
        address=$(awk -F '"' -v mac="$mac" '$2 == "ip-address" { ip = $4 } $4 == mac { print ip }' "$leases")
    done
    until ssh -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "$address" true 2>/dev/null
    do
        sleep 0.5
    done
    virsh destroy bare
}

# The bare side reads dnsmasq's file, since a virsh for each look would take the guest's CPU, and flatter gpuvm.
leases=/var/lib/libvirt/dnsmasq/virbr0.status
mac=$(virsh domiflist bare | grep -o '52:54:[0-9a-f:]*')

# job NAME [OPTION...]
job() {
    timed "$1.ours" gpuvm -q run agent --pool lab --boot-timeout 15m -o ConnectTimeout=180 --result job.json "${@:2}" \
        -- true
    echo "$1: $(last_seconds "$1.ours") s; $(sed -n '/^  "seconds"/,/}/p' job.json | tr -d ' \n"')" >&3
}

last_seconds() {
    awk '{ last = $1 } END { printf "%.0f", last / 1e6 }' "$1"
}

# A boot takes minutes and varies by tens of seconds, so each one is shown.
for _ in 1 2 3 4 5; do
    timed run.theirs bare
    echo "bare: $(last_seconds run.theirs) s" >&3
    job run --no-verify
done
job checked
cp run.theirs checked.theirs

# The checks have no target here: most of their time is the stand-in's, on a CPU under two emulators.
report checked 'start, ssh, destroy' none
report run 'start, ssh, destroy' 1.1
