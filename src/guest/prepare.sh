# shellcheck shell=sh disable=SC2154 # gpuvm sets the variables below, and /etc/os-release those in capitals
# Installs NVIDIA's driver in a guest. gpuvm sends these variables, the recipes, this file and a call of prepare:
#
#   flavour        the kernel module that the cards need: open, closed or any
#   oldest_branch  the first driver branch that knows the cards, or 0
#   newest_branch  the last one, or empty
#   fabric         yes to add the fabric manager, or no
#   toolkit        yes to add the CUDA toolkit, or no
#   repository     auto, distribution or nvidia
#
# gpuvm reads the lines that start with "gpuvm:". A recipe has these functions, with apt_ or dnf_ before their names:
#
#   begin, add_nvidia, install_headers, install PACKAGE...
#   hold VERSION FLAVOUR       keeps upgrades from a driver that does not suit
#   drivers                    prints "VERSION FLAVOUR PACKAGE..." for each one in $origin
#   fabric_managers, toolkits  print "VERSION PACKAGE" likewise

reboot_note=/var/lib/gpuvm-prepare.reboot
nouveau_rule=/etc/modprobe.d/gpuvm-nouveau.conf

# Each branch with the newest CUDA that it fully serves. Later branches take any release of the last major version.
cuda_by_branch="450:11.0 460:11.2 470:11.4 510:11.6 515:11.7 520:11.8 525:12.0 535:12.2 545:12.3 550:12.4 555:12.5
    560:12.6 570:12.8 575:12.9 580:13.0 590:13.1 595:13.2 600:13.99"

# report KIND FIELD...
report() {
    line="gpuvm:$1" separator=' '
    shift
    for field; do
        line=$line$separator$(printf %s "$field" | tr -s '[:cntrl:]' ' ')
        separator=$(printf '\t')
    done
    printf '%s\n' "$line"
}

# fail CODE MESSAGE CAUSE FIX
fail() {
    report error "$@"
    exit 1
}

fail_without_headers() {
    fail prepare-failed "there are no headers for the kernel $running" "no repository has them, or a newer kernel" \
        "install that kernel's headers, or boot one of the distribution's kernels"
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    $sudo env LC_ALL=C DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "$@"
}

# change DESCRIPTION COMMAND..., which is tried for ten minutes while another program holds a lock of apt or dpkg.
change() {
    description=$1
    shift
    report step "$description"
    for _ in $(seq 120); do
        { as_root "$@" 2>&1; echo $? >"$scratch/status"; } | tee "$scratch/log"
        [ -z "$(tail -c 1 "$scratch/log")" ] || echo
        [ "$(cat "$scratch/status")" != 0 ] || return 0
        grep -qE 'Could not get lock|locked by another process' "$scratch/log" || break
        sleep 5
    done
    cause=$(grep -E '^(E:|Error|dpkg: error| ?Problem)|make\.log' "$scratch/log" || tail -n 3 "$scratch/log")
    fail prepare-failed "could not $description" "$(echo "${cause:-$1 failed}" | head -n 4)" \
        "see to that in the guest, which needs its repositories and free disk space; then repeat the command"
}

# write FILE LINE...
write() {
    file=$1
    shift
    printf '%s\n' "# Written by gpuvm prepare." "$@" >"$scratch/file"
    [ "$(cat "$file" 2>/dev/null)" = "$(cat "$scratch/file")" ] ||
        change "write $file" install -D -m 644 "$scratch/file" "$file"
}

nvidia_url() {
    echo "https://developer.download.nvidia.com/compute/cuda/repos/$1/$(uname -m | sed s/aarch64/sbsa/)"
}

identify_guest() {
    # shellcheck source=/dev/null
    [ ! -r /etc/os-release ] || . /etc/os-release
    release=${VERSION_ID%%.*} running=$(uname -r)
    case $ID:$release in
    debian:1[2-9] | ubuntu:2[2-9]) recipe=apt origins="distribution nvidia" ;;
    rhel:[89] | rhel:10 | rocky:[89] | rocky:10 | almalinux:[89] | almalinux:10 | centos:[89] | centos:10)
        recipe=dnf origins=nvidia
        ;;
    *)
        fail guest-unsupported "there is no recipe for ${PRETTY_NAME:-this guest}" \
            "gpuvm knows Debian from 12, Ubuntu from 22.04, and the RHEL family from 8 to 10" \
            "install NVIDIA's driver by hand, and then run 'gpuvm verify'"
        ;;
    esac
    [ "$recipe:$repository" != dnf:distribution ] ||
        fail guest-unsupported "gpuvm takes no driver from the repositories of $PRETTY_NAME" \
            "the recipe for the RHEL family uses NVIDIA's" "leave out --repository"
    [ "$repository" = auto ] || origins=$repository
}

find_root() {
    sudo=
    [ "$(id -u)" -ne 0 ] || return 0
    sudo="sudo -n"
    cause=$(as_root true 2>&1) || fail needs-root "$(id -un) cannot install packages in the guest" "$cause" \
        "log in with --user root, or as a user who has sudo without a password"
}

flavour_of() {
    case $1 in
    *open* | *GPL*) echo open ;;
    *) echo closed ;;
    esac
}

# suits VERSION FLAVOUR
suits() {
    [ "${1%%.*}" -ge "$oldest_branch" ] && [ "${1%%.*}" -le "${newest_branch:-9999}" ] &&
        { [ "$flavour" = any ] || [ "$flavour" = "$2" ]; }
}

# Not every release of a branch has a fabric manager.
held_at() {
    if [ "$fabric" = yes ]; then echo "$1"; else echo "${1%%.*}"; fi
}

# Prints the version of the driver that this kernel would use, if it is whole and suits the cards.
driver_for() {
    libraries=$(ldconfig -p | grep -E '\(libc6,(x86-64|AArch64)' | grep -vE '/(compat|stubs)/')
    for library in libnvidia-ptxjitcompiler libnvidia-ml libcuda; do
        path=$(echo "$libraries" | awk -v name="$library.so.1" '$1 == name { print $NF; exit }')
        [ -e "$path" ] || return 0
    done
    version=$(readlink -f "$path" | sed 's/.*\.so\.//') found=
    # Debian gives the module the name of its packaging, such as nvidia-current.
    modules=$(grep -soE '^[^:]*/nvidia(-current|-tesla(-[0-9]+)?)?(-open)?\.ko[^:]*' "/lib/modules/$1/modules.dep")
    for module in $modules; do
        [ "$(modinfo -F version "/lib/modules/$1/$module")" = "$version" ] || continue
        suits "$version" "$(flavour_of "$(modinfo -F license "/lib/modules/$1/$module")")" || return 0
        found=$version
    done
    ! has nvidia-smi || echo "$found"
}

# Also the one that the next boot will most likely run.
newest_kernel() {
    printf '%s\n' /lib/modules/*/modules.order | cut -d / -f 4 | sort -V | tail -n 1
}

# Sets $driver, which is empty if none suits, and the $kernel that has it.
find_driver() {
    for kernel in "$running" "$(newest_kernel)"; do
        driver=$(driver_for "$kernel")
        [ -z "$driver" ] || return 0
    done
}

# Of the lines "CUDA-VERSION PACKAGE", prints the package of the newest that suits the cards and this driver.
best_toolkit() {
    least=11.0 most=0.0
    [ "$oldest_branch" -lt 520 ] || least=11.8 # Ada and Hopper
    [ "$oldest_branch" -lt 570 ] || least=12.8 # Blackwell
    for pair in $cuda_by_branch; do
        [ "${pair%:*}" -gt "${1%%.*}" ] || most=${pair#*:}
    done
    [ "$flavour:${most%.*}" != closed:13 ] || most=12.9 # CUDA 13 has dropped Maxwell to Volta
    sort -Vr | awk -v least="$least" -v most="$most" '
        function number(text, parts) { split(text, parts, "."); return 100 * parts[1] + parts[2] }
        number($1) >= number(least) && number($1) <= number(most) { print $2; exit }' | grep .
}

lacks_fabric_manager() {
    [ "$fabric" = yes ] && ! nv-fabricmanager --version 2>/dev/null | grep -qwF "$1"
}

lacks_toolkit() {
    [ "$toolkit" = yes ] && ! for compiler in nvcc /usr/local/cuda*/bin/nvcc; do
        "$compiler" --version 2>/dev/null | sed -nE 's/.*release ([0-9]+\.[0-9]+).*/\1 installed/p'
    done | best_toolkit "$1" >/dev/null
}

# Prints the packages that are still wanted beside this version of the driver, and fails if $origin lacks one.
companions() {
    if lacks_fabric_manager "$1"; then
        awk -v version="$1" '$1 "" == version { print $2; exit }' "$scratch/fabric-managers" | grep . || return 1
    fi
    ! lacks_toolkit "$1" || best_toolkit "$1" <"$scratch/toolkits"
}

# Prints the newest driver that suits and has its companions. The open module is NVIDIA's default from branch 560.
best_driver() {
    "${recipe}_drivers" | sort -k 1,1Vr -k 2,2r | tee "$scratch/drivers" | while read -r version kind packages; do
        [ "$flavour:$kind" != any:open ] || [ "${version%%.*}" -ge 560 ] || continue
        suits "$version" "$kind" && companions "$version" >/dev/null && echo "$version $kind $packages"
    done | sed -n 1p | grep .
}

# Sets $origin to the first repository that has all that is wanted, and $offer to its driver if one is needed.
choose_origin() {
    seen=
    for origin in $origins; do
        [ "$origin" != nvidia ] || "${recipe}_add_nvidia"
        [ "$fabric" != yes ] || "${recipe}_fabric_managers" >"$scratch/fabric-managers"
        [ "$toolkit" != yes ] || "${recipe}_toolkits" >"$scratch/toolkits"
        if [ -n "$driver" ]; then
            companions "$driver" >/dev/null && return
        else
            offer=$(best_driver) && return
            branches=$(cut -d . -f 1 "$scratch/drivers" | uniq | paste -sd ' ')
            seen="$seen${seen:+; }$origin has ${branches:-none}"
        fi
    done
    needs=
    [ "$fabric" != yes ] || needs="a fabric manager"
    [ "$toolkit" != yes ] || needs="$needs${needs:+ and }a CUDA toolkit"
    fix="use a release of the distribution that has one"
    [ "$repository" = auto ] || fix="leave out --repository, or $fix"
    [ -z "$driver" ] || fail prepare-failed "found no packages that suit the installed driver, $driver" \
        "the guest needs $needs" "remove that driver, and repeat the command"
    range="from $oldest_branch${newest_branch:+ to $newest_branch}"
    [ "$oldest_branch" -ne 0 ] || range="up to ${newest_branch:-the newest}"
    fail prepare-failed "found no driver that suits the cards${needs:+, with $needs}" \
        "they need a branch $range (module: $flavour); $seen" "$fix"
}

# shellcheck disable=SC2046 # lists of words
install_driver() {
    ! has nvidia-uninstall || fail prepare-failed "the guest has a driver that does not suit the cards or the kernel" \
        "it came from NVIDIA's .run installer, and packages cannot replace it" "run nvidia-uninstall in the guest"
    "${recipe}_begin"
    choose_origin
    read -r chosen kind packages <<EOT
$offer
EOT
    "${recipe}_install_headers"
    "${recipe}_hold" "$chosen" "$kind"
    # shellcheck disable=SC2086
    "${recipe}_install" $packages $(companions "$chosen")

    # The packages build nothing if they were there already, and not all of them fail when their build does.
    target=$running
    [ -e "/lib/modules/$running/build" ] || target=$(newest_kernel)
    [ -n "$(driver_for "$target")" ] || change "build the module for $target" dkms autoinstall -k "$target"
    find_driver
    [ -n "$driver" ] || fail prepare-failed "driver $chosen is installed, but its module for $target is not in use" \
        "it did not build, or another driver comes first; dkms says: $(as_root dkms status 2>&1)" \
        "read make.log under /var/lib/dkms in the guest, and remove any other NVIDIA driver"
}

# shellcheck disable=SC2046 # a list of words
install_companions() {
    lacks_fabric_manager "$driver" || lacks_toolkit "$driver" || return 0
    "${recipe}_begin"
    choose_origin
    "${recipe}_install" $(companions "$driver")
}

nouveau_is_loaded() {
    [ -d /sys/module/nouveau ] || [ -d /sys/module/nova_core ]
}

disable_nouveau() {
    [ ! -e "$nouveau_rule" ] || return 0
    # Without the rule, the next run does not take a failed rebuild for done.
    trap 'as_root rm -f "$nouveau_rule"; rm -rf "$scratch"' EXIT
    write "$nouveau_rule" "blacklist nouveau" "blacklist nova_core" "options nouveau modeset=0"
    if has update-initramfs; then
        change "rebuild the initramfs" update-initramfs -u -k all
    elif has dracut; then
        change "rebuild the initramfs" dracut --force --regenerate-all
    fi
    trap 'rm -rf "$scratch"' EXIT
}

# ask_for_reboot REASON FIX. The note tells a reboot that did not help from one that has yet to happen.
ask_for_reboot() {
    note="$(cat /proc/sys/kernel/random/boot_id) $1"
    earlier=$(cat "$reboot_note" 2>/dev/null)
    if [ "$earlier" != "$note" ]; then
        if [ "${earlier#* }" = "$1" ]; then
            as_root rm -f "$reboot_note"
            fail prepare-failed "a reboot did not help" "$1" "$2"
        fi
        echo "$note" | as_root tee "$reboot_note" >/dev/null
    fi
    report reboot "$1"
}

is_locked_down() {
    grep -qsE '\[(integrity|confidentiality)\]' /sys/kernel/security/lockdown ||
        grep -qs Y /sys/module/module/parameters/sig_enforce ||
        od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-* 2>/dev/null | grep -qw 1
}

# The kernel checks a signature before the module looks for a card, so "No such device" clears Secure Boot.
load_driver() {
    if cause=$(as_root modprobe nvidia 2>&1 && as_root modprobe nvidia-uvm 2>&1); then
        [ "$fabric" != yes ] || systemctl --quiet is-active nvidia-fabricmanager ||
            change "start the fabric manager" systemctl start nvidia-fabricmanager
    elif is_locked_down && ! echo "$cause" | grep -q 'No such device'; then
        key=/var/lib/shim-signed/mok/MOK.der
        [ -e "$key" ] || key=/var/lib/dkms/mok.pub
        report warning secure-boot "Secure Boot or lockdown keeps NVIDIA's module out of the kernel" \
            "no enrolled key has signed it: $cause" \
            "run 'mokutil --import $key' in the guest, reboot, and choose 'Enroll MOK' on its console; or turn \
Secure Boot off in the domain's firmware"
    else
        report warning driver-missing "NVIDIA's module is built, but does not load" "$cause" \
            "this is normal in a guest without a card; with one, look for NVRM lines in its dmesg"
    fi
}

activate_driver() {
    loaded=$(cat /sys/module/nvidia/version 2>/dev/null)
    if [ "$kernel" != "$running" ]; then
        ask_for_reboot "the module is built for the kernel $kernel, and $running is running" \
            "make $kernel the guest's default kernel, or install the headers of $running"
    elif [ -z "$loaded" ] && nouveau_is_loaded; then
        ask_for_reboot "nouveau is loaded" "add module_blacklist=nouveau,nova_core to the guest's kernel command line"
    elif [ "${loaded:-$driver}" != "$driver" ]; then
        ask_for_reboot "module $loaded is loaded, and the driver is $driver" \
            "remove the old module from the guest and from its initramfs"
    else
        [ ! -e "$reboot_note" ] || as_root rm -f "$reboot_note"
        load_driver
    fi
}

prepare() {
    export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
    umask 022
    identify_guest
    find_root
    scratch=$(mktemp -d) || fail prepare-failed "could not make a temporary folder" "mktemp failed" "free some space"
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    # At a first boot, cloud-init may still be choosing a mirror or installing packages.
    [ ! -d /run/cloud-init ] || as_root timeout 900 cloud-init status --wait >/dev/null 2>&1

    find_driver
    if [ -z "$driver" ]; then
        install_driver
        disable_nouveau
    else
        install_companions
        if nouveau_is_loaded || ! modprobe --showconfig | grep -qx 'blacklist nouveau'; then
            disable_nouveau
        fi
    fi
    [ "$fabric" != yes ] || systemctl --quiet is-enabled nvidia-fabricmanager ||
        change "enable the fabric manager" systemctl enable nvidia-fabricmanager
    report driver "$driver"
    activate_driver
    report "done"
}
