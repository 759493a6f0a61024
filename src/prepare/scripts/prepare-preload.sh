# shellcheck shell=sh disable=SC2034,SC2154 # the script's files share variables
# Puts libgpuvm-preload.so into every process of a guest with a share, so that wheels load gpuvm's CUDA libraries.
#
# A bad entry in /etc/ld.so.preload can stop every program. So the library is tried before it is listed, and the entry
# comes last and goes first.

preload=libgpuvm-preload.so
empty_preload=libgpuvm-preload-32.so
preload_list=/etc/ld.so.preload
# AppArmor's profiles let confined programs load libraries from /usr/lib, and not from /usr/local.
preload_folder=/usr/lib/gpuvm-share

# Succeeds if the loader takes this entry without a complaint. It sets $cause otherwise.
can_preload() {
    cause=$(LD_PRELOAD=$1 /lib64/ld-linux-x86-64.so.2 --list "$share_folder/libcuda.so.1" 2>&1 >/dev/null &&
        LD_PRELOAD=$1 LD_BIND_NOW=1 sh -c : 2>&1) && [ -z "$cause" ]
}

# list_preload [ENTRY] makes this gpuvm's only entry in the list, and keeps all others.
list_preload() {
    list=$(readlink -f "$preload_list")
    : >"$scratch/list"
    [ ! -e "$list" ] || as_root cat "$list" >"$scratch/list" ||
        fail prepare-failed "could not read $list" "cat failed" "correct that in the guest, and repeat the command"
    [ "$(grep -o "$preload_folder/[^[:space:]:]*" "$scratch/list")" != "$1" ] || return 0
    {
        awk -v own="$preload_folder/[^ \t:]*" '!gsub(own, "") || /[^ \t:]/' "$scratch/list" &&
            { [ -z "$1" ] || echo "$1"; }
    } >"$scratch/file" || fail prepare-failed "could not edit $list" "writing to $scratch failed" "free some space"
    if [ -s "$scratch/file" ]; then
        replace_file "$list" 644
        ! has_command restorecon || as_root restorecon "$list"
    else
        run_step "remove $list" rm "$list"
    fi
}

install_preload() {
    can_preload "$share_folder/$preload" ||
        fail prepare-failed "the guest cannot load $share_folder/$preload" "${cause:-the loader failed}" "use glibc"
    install_share_file "$preload" "$preload_folder/lib64/$preload"
    make_link "$preload_folder/lib64/libcuda.so.1" "$share_folder/libcuda.so.1"
    # The loader of each distribution and of each word size replaces $LIB with one of these five folders.
    install_share_file "$empty_preload" "$preload_folder/lib/$preload"
    make_link "$preload_folder/lib32" lib
    make_link "$preload_folder/lib/i386-linux-gnu" .
    make_link "$preload_folder/lib/x86_64-linux-gnu" ../lib64
    entry=$preload_folder/\$LIB/$preload
    can_preload "$entry" || entry=$preload_folder/lib64/$preload
    sync
    list_preload "$entry"
}

remove_preload() {
    [ -d "$preload_folder" ] || grep -qs "$preload_folder/" "$preload_list" || return 0
    list_preload ""
    sync
    run_step "remove $preload_folder" rm -rf "$preload_folder"
}
