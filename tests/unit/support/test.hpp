#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/base/pci.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>

#include <cstdlib>

/// What every unit test needs: Catch2, and helpers for addresses, findings and temporary files.
namespace gpuvm::test {

using Strings = std::vector<std::string>;

/// Parses a PCI address that a test spells out, such as "01:00.0".
inline PciAddress at(std::string_view text) {
    return PciAddress::parse(text).value();
}

/// Runs `action`, and returns the finding of the Error that it throws.
template <typename Action>
Finding thrown_by(Action action) {
    try {
        (void)action();
    } catch (const Error& error) {
        return error.finding();
    }
    return {{"nothing was thrown"}, "", "", ""};
}

/// Returns the code of each finding. The code of a warning is followed by "?".
inline Strings codes_of(const std::vector<Finding>& findings) {
    Strings names;
    for (const Finding& finding : findings) {
        names.push_back(std::string(finding.code.name) + (finding.severity == Severity::warning ? "?" : ""));
    }
    return names;
}

/// A temporary folder in which a test creates files, such as a fake sysfs. The destructor removes it.
class TempFolder {
public:
    TempFolder() {
        std::string name = std::filesystem::temp_directory_path() / "gpuvm-test.XXXXXX";
        REQUIRE(mkdtemp(name.data()) != nullptr);
        root_ = name;
    }
    TempFolder(const TempFolder&) = delete;
    TempFolder& operator=(const TempFolder&) = delete;
    ~TempFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(root_, ignored);
    }

    [[nodiscard]] const Path& root() const { return root_; }

    void write(const Path& path, std::string_view contents) const {
        std::filesystem::create_directories((root_ / path).parent_path());
        REQUIRE(write_all(Fd::open(root_ / path, O_WRONLY | O_CREAT | O_TRUNC, 0644).get(), contents));
    }

    void link(const Path& path, const Path& target) const {
        std::filesystem::create_directories((root_ / path).parent_path());
        std::filesystem::create_symlink(target, root_ / path);
    }

    /// Creates the sysfs folder of an NVIDIA device, and returns its path relative to the root.
    Path add_device(const std::string& address, std::string_view pci_class,
                    const std::string& driver) const { // NOLINT(modernize-use-nodiscard)
        Path folder = Path("sys/bus/pci/devices") / address;
        write(folder / "vendor", "0x10de\n");
        write(folder / "device", "0x1bb3\n");
        write(folder / "class", pci_class);
        link(folder / "driver", "../" + driver);
        return folder;
    }

private:
    Path root_;
};

} // namespace gpuvm::test
