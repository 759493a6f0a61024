#include "gpuvm/base/text.hpp"
#include "gpuvm/transfer/copy.hpp"
#include "gpuvm/transfer/unpack.hpp"

#include <fmt/core.h>

namespace gpuvm {

std::vector<Finding> copy_out(const FarFolder& far, const Copy& copy) {
    constexpr int missing = 66;
    constexpr std::size_t errors_kept = 1024;
    const std::string name = shell_quote("./" + copy.name.string());
    // With the last dot, tar follows a link to a folder.
    RemoteScript tar(far.shell("sh -s"),
                     fmt::format("cd {0} && cd {1} && [ -e {2} ] || exit {3}\n"
                                 "if [ -d {2} ]; then tar -c -f - {2}/.; else tar -c -h -f - {2}; fi",
                                 shell_quote(far.path), shell_quote(copy.base.string()), name, missing));
    std::string block;
    const auto next_block = [&]() -> std::string_view {
        while (tar.output().empty() && tar.pump()) {
            tar.errors().resize(std::min(tar.errors().size(), errors_kept));
        }
        block = std::exchange(tar.output(), {});
        return block;
    };
    const std::vector<std::string> left_out = unpack(next_block, ".", copy.name);
    while (!next_block().empty()) { // the padding after an archive's end
    }

    const std::string path = copy.path().string();
    std::vector<Finding> warnings;
    if (tar.status() == missing) {
        warnings.push_back(as_warning({codes::not_copied, fmt::format("{} has no {} to copy out", far.machine, path),
                                       "", "check that the job makes it; a relative path starts at the job's folder"}));
    } else if (const std::string cause = complaint_of_tar(tar.errors()); tar.status() == 1) {
        warnings.push_back(as_warning({codes::not_copied, path + " may not have been copied whole", cause,
                                       "have the job end its processes, and leave its files readable"}));
    } else if (tar.status() != 0) {
        throw Error(codes::copy_failed, far.machine + " could not pack " + path, cause,
                    "check that it has tar, and that the account there may read the files");
    }
    if (!left_out.empty()) {
        warnings.push_back(as_warning({codes::not_copied, fmt::format("parts of {} were left out", path),
                                       "these are special files, or lead out of it: " + join(left_out),
                                       "have the job copy the files themselves there"}));
    }
    return warnings;
}

} // namespace gpuvm
