# shellcheck shell=sh
# Unloads the driver of NVIDIA's cards in a job's guest, before the guest is destroyed. The script ends processes
# without asking, so it is only for a guest that is thrown away.

# Prints the sysfs folder of each NVIDIA GPU and NVSwitch that has a driver.
bound_cards() {
    for device in /sys/bus/pci/devices/*; do
        [ -e "$device/driver" ] || continue
        read -r vendor <"$device/vendor"
        read -r class <"$device/class"
        case $vendor:$class in
        0x10de:0x03* | 0x10de:0x0680*) echo "$device" ;;
        esac
    done
}

# Prints the ID of each process that has a card open or mapped. It also prints MPS's control daemon, which has no card
# open, but starts processes that do.
card_users() {
    nodes='nvidia'
    for card in $(bound_cards); do
        for node in "$card"/drm/*; do
            [ ! -e "$node" ] || nodes="$nodes|dri/${node##*/}( |\$)"
        done
    done
    {
        # shellcheck disable=SC2012 # BusyBox's find has no -lname
        ls -l /proc/[0-9]*/fd | awk -v link="-> /dev/($nodes)" '/^\/proc\// { folder = $0 } $0 ~ link { print folder }'
        grep -lE " /dev/($nodes)" /proc/[0-9]*/maps
        grep -lx nvidia-cuda-mps /proc/[0-9]*/comm
    } 2>/dev/null | awk -F/ '$3 != 1 && !seen[$3]++ { print $3 }'
}

# remove_module NAME unloads a kernel module, after the modules that use it.
remove_module() {
    for holder in "/sys/module/$1"/holders/*; do
        [ ! -e "$holder" ] || remove_module "${holder##*/}"
    done
    rmmod "$1"
}

# Unbinds the frame buffer consoles, since a console on a card keeps nvidia_drm in use.
release_consoles() {
    for console in /sys/class/vtconsole/*; do
        ! grep -qs 'frame buffer' "$console/name" || echo 0 >"$console/bind"
    done
}

# release_card FOLDER takes a card from its driver. NVIDIA's driver is unloaded and not unbound: an unload just fails
# while a card is in use, but an unbind waits in the kernel, and would also block a shutdown.
release_card() {
    [ -e "$1/driver" ] || return 0
    case $(readlink "$1/driver") in
    */nvidia | */nvidia-nvswitch) remove_module nvidia ;;
    *) echo "${1##*/}" >"$1/driver/unbind" ;;
    esac
}

# unload_driver SECONDS needs root, and succeeds once no card has a driver. Processes get SIGTERM, and two seconds
# later SIGKILL.
unload_driver() {
    PATH=$PATH:/usr/sbin:/sbin
    # Any call of nvidia-smi loads the module again. This override keeps the module from binding to the card.
    for card in $(bound_cards); do
        echo none >"$card/driver_override"
    done
    # systemd would restart a daemon that was only killed.
    [ ! -d /run/systemd/system ] || systemctl --no-ask-password --no-block stop \
        'nvidia-*.service' '*dcgm*.service' display-manager.service 2>/dev/null
    release_consoles

    round=0
    while [ $((round += 1)) -le $(($1 * 4)) ]; do
        for process in $(card_users); do
            [ $round != 1 ] || kill -TERM "$process"
            [ $round -le 8 ] || kill -KILL "$process"
        done 2>/dev/null
        for card in $(bound_cards); do
            release_card "$card"
        done
        [ -n "$(bound_cards)" ] || return 0
        sleep 0.25
    done
    return 1
}
