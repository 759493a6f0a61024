# shellcheck shell=sh disable=SC2154 # the script's files share variables
# Keeps the guest open to new logins. Each login starts sshd's program anew, so a package that breaks the program locks
# everyone out, while the login that installed the package goes on.

sshd_was_sound='' is_locked_out=''

# Sets $complaint if sshd would not start.
sshd_is_sound() {
    ! has sshd || complaint=$(as_root "$(command -v sshd)" -t 2>&1)
}

remember_sshd() {
    ! sshd_is_sound || sshd_was_sound=yes
}

# A restart leaves open logins alone. An sshd that fails its own test is not restarted, since it would not come back.
repair_sshd() {
    sshd_is_sound || [ -z "$recipe" ] || "${recipe}_upgrade_sshd"
    if sshd_is_sound; then
        unit=sshd
        ! has dpkg || unit=ssh
        attempt "restart sshd" systemctl restart "$unit" && return
        complaint=$cause
    fi
    is_locked_out=yes
    report error prepare-failed "the guest's sshd does not start, so new logins may fail" \
        "${complaint:-'sshd -t' fails}" \
        "in a login that is still open, or on the console, upgrade openssh-server and restart sshd"
    return 1
}

# Repairs an sshd that this run has broken. A test that failed before the run proves nothing: such a guest starts its
# sshd in some other way.
protect_login() {
    [ -z "$is_locked_out" ] || return 1
    [ -z "$sshd_was_sound" ] || sshd_is_sound || repair_sshd
}

# gpuvm calls this in its old login, if a new one has failed.
repair_login() {
    enter_guest
    repair_sshd || exit 1
    report "done"
}
