# shellcheck shell=sh disable=SC2154 # the script's files share variables
# Makes sure that the guest still accepts new logins. Each login starts sshd's program again, so a package that breaks
# the program locks everyone out, while the login that installed the package goes on.

sshd_passed_before='' is_locked_out=''

# Fails, and sets $sshd_error, if sshd would not start.
sshd_test_passes() {
    ! has_command sshd || sshd_error=$(as_root "$(command -v sshd)" -t 2>&1)
}

test_sshd_before_changes() {
    ! sshd_test_passes || sshd_passed_before=yes
}

# Upgrades sshd if it is broken, and restarts it, which leaves open logins alone. An sshd that fails its own test is not
# restarted, since it would not come back.
repair_sshd() {
    sshd_test_passes || [ -z "$package_manager" ] || "${package_manager}_upgrade_sshd"
    if sshd_test_passes; then
        unit=sshd
        ! has_command dpkg || unit=ssh
        try_step "restart sshd" systemctl restart "$unit" && return
        sshd_error=$cause
    fi
    is_locked_out=yes
    report error prepare-failed "the guest's sshd does not start, so new logins may fail" \
        "${sshd_error:-'sshd -t' fails}" \
        "in a login that is still open, or on the console, upgrade openssh-server and restart sshd"
    return 1
}

# Repairs an sshd that this run has broken. A test that failed before the run proves nothing: such a guest starts its
# sshd in some other way.
protect_login() {
    [ -z "$is_locked_out" ] || return 1
    [ -z "$sshd_passed_before" ] || sshd_test_passes || repair_sshd
}

# Repairs sshd. gpuvm calls this in the login that is still open, if a new login has failed.
repair_login() {
    init_script
    repair_sshd || exit 1
    report "done"
}
