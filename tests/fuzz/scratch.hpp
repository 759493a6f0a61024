#pragma once

#include "fuzz.hpp"
#include "gpuvm/base/file.hpp"

#include <fcntl.h>

/// Temporary files for the fuzz targets that read from the file system.
namespace gpuvm::fuzz {

/// A temporary folder for the files of one input.
class Scratch {
public:
    Scratch() {
        std::string name = std::filesystem::temp_directory_path() / "gpuvm-fuzz.XXXXXX";
        require(mkdtemp(name.data()) != nullptr, "a temporary folder can be made");
        root_ = name;
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
        std::error_code ignored;
        std::filesystem::remove_all(root_, ignored);
    }

    [[nodiscard]] const Path& root() const { return root_; }

    void write(const Path& path, std::string_view contents) const {
        require(write_all(Fd::open(make_parent_folders(path), O_WRONLY | O_CREAT | O_TRUNC, 0600).get(), contents),
                "a temporary file can be written");
    }

    void link(const Path& path, const Path& target) const {
        std::filesystem::create_symlink(target, make_parent_folders(path));
    }

private:
    [[nodiscard]] Path make_parent_folders(const Path& path) const {
        std::filesystem::create_directories((root_ / path).parent_path());
        return root_ / path;
    }

    Path root_;
};

} // namespace gpuvm::fuzz
