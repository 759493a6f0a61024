#include "gpuvm/transfer/copy.hpp"

#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm {

Copy Copy::of(const std::string& given) {
    Path path = Path(given).lexically_normal();
    path = path.has_filename() ? path : path.parent_path();
    if (given.empty() || !path.has_filename() || path.filename() == "..") {
        throw Error(codes::usage, fmt::format("'{}' has no name to be copied under", given), "",
                    "name a file or a folder, or . for the working folder");
    }
    const bool is_below = path.is_relative() && *path.begin() != "..";
    return is_below ? Copy{".", path} : Copy{path.parent_path(), path.filename()};
}

Copy Copy::of_present(const std::string& given) {
    Copy copy = of(given);
    if (!is_present(given)) {
        throw Error(codes::unreadable_file, "--copy-in: there is no " + given, "", "check the path");
    }
    return copy;
}

std::string complaint_of_tar(std::string_view errors) {
    for (const std::string_view line : split(errors, '\n')) {
        if (line.starts_with("tar: ")) {
            return std::string(line);
        }
    }
    return std::string(last_line(errors));
}

} // namespace gpuvm
