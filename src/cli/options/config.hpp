#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/pci.hpp"
#include "gpuvm/guest/ssh/login.hpp"

#include <map>

namespace gpuvm::cli {

struct Config {
    Path state_dir = "/var/lib/gpuvm";
    Duration boot_timeout = std::chrono::minutes(5);
    Duration check_timeout = std::chrono::minutes(2);
    Login login = {};
    std::map<std::string, std::vector<PciAddress>> pools = {};
};

/// `name` is for messages. Throws `bad-config` or `format-newer`.
[[nodiscard]] Config parse_config(std::string_view text, const std::string& name);

/// The named file, else /etc/gpuvm/config.json if there is one.
[[nodiscard]] Config load_config(const std::optional<std::string>& path);

} // namespace gpuvm::cli
