#include "gpuvm/guest/connect.hpp"

#include "gpuvm/base/text.hpp"
#include "guest/saved_login.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {

void require_running(const virt::Domain& domain) {
    if (!domain.is_running()) {
        throw Error(codes::domain_not_running, fmt::format("domain '{}' is not running", domain.name()), "",
                    fmt::format("start it with 'virsh start {}'", shell_quote(domain.name())));
    }
}

LoginResult run_on_this_machine(const ShellTask& task) {
    return {task({{"/bin/sh", "-s"}}, std::chrono::seconds(30))};
}

LoginResult connect_to_host(const ConnectOptions& options, const ShellTask& task) {
    SshSettings ssh = options.ssh;
    ssh.login = ssh.login.over(options.defaults);
    const std::string host = ssh.login.address.value_or("");
    const std::vector<std::string> key_options = host_key_options(ssh, host);
    const LoginTarget target{[&] {
                                 return std::vector<GuestAddress>{{host, "given"}};
                             },
                             [&](const std::string& address) { return ssh_shell(ssh, address, key_options); },
                             "log in once with ssh itself, which says how to correct known_hosts"};
    return connect_with_retry(target, options.boot_timeout, task);
}

LoginResult connect_to_domain(const virt::Domain& domain, const ConnectOptions& options, const ShellTask& task) {
    const SavedLogin previous = load_guest_memory(options.state_dir, domain.uuid());
    const KnownHosts known_hosts(domain.uuid(), options.reset_host_key ? "" : previous.host_keys);
    SavedLogin saved{options.ssh.login.over(previous.login), ""};
    SshSettings ssh = options.ssh;
    ssh.login = saved.login.over(options.defaults);

    const auto addresses = [&]() -> std::vector<GuestAddress> {
        require_running(domain);
        if (options.ssh.login.address) {
            return {{*options.ssh.login.address, "given"}};
        }
        // Without a key to tell the guest by, an old address could lead to any machine.
        std::vector<GuestAddress> found = find_addresses(domain);
        if (previous.login.address && !options.reset_host_key) {
            found.insert(found.begin(), {*previous.login.address, "remembered"});
        }
        return found;
    };
    const LoginTarget target{addresses,
                             [&](const std::string& host) { return ssh_shell(ssh, host, known_hosts.options()); },
                             "if you know why the guest's key changed, pass --reset-host-key"};
    LoginResult result = connect_with_retry(target, options.boot_timeout, task);

    if (!result.address || result.address->host != saved.login.address) {
        saved.login.address.reset();
    }
    if (saved.login.identity.value_or("").starts_with(forwarded_folder_prefix)) {
        saved.login.identity = previous.login.identity;
    }
    saved.host_keys = known_hosts.keys();
    try {
        if (saved != previous) {
            store_guest_memory(options.state_dir, domain.uuid(), saved);
        }
    } catch (const Error& error) {
        result.warnings.push_back(
            as_warning({codes::login_not_saved, "the guest's host key and login are not remembered", error.what(),
                        "pass a --state-dir that you may write"}));
    }
    return result;
}

} // namespace gpuvm
