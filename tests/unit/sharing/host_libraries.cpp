#include "gpuvm/sharing/host_libraries.hpp"

#include "cli/options/config.hpp"
#include "support/test.hpp"

#if __has_include(<catch2/generators/catch_generators.hpp>)
#include <catch2/generators/catch_generators.hpp>
#endif
#include <sys/stat.h>
#include <unistd.h>

namespace gpuvm::test {
namespace {

using sharing::HostLibraries;

/// A made-up root folder with installations of NVIDIA's libraries.
class LibraryHost {
public:
    LibraryHost() : old_mask_(umask(022)) {}
    LibraryHost(const LibraryHost&) = delete;
    LibraryHost& operator=(const LibraryHost&) = delete;
    ~LibraryHost() { umask(old_mask_); }

    /// Installs libraries as a package does: a file with the full version, and a link with the SONAME.
    void install(const Path& folder, const Strings& names) const {
        for (const std::string& name : names) {
            files.write(folder / name, "");
            const std::string soname = name.substr(0, name.find('.', name.find(".so.") + 4));
            if (soname != name) {
                files.link(folder / soname, name);
            }
        }
    }

    [[nodiscard]] Path at(const Path& path) const { return std::filesystem::canonical(files.root()) / path; }

    void configure(const Path& place) const {
        files.write("etc/gpuvm/config.json", "{\"cuda_libraries\": [\"" + at(place).string() + "\",]} // comment");
    }

    [[nodiscard]] HostLibraries find(std::vector<Path> given = {}) const {
        std::ranges::transform(given, given.begin(), [&](const Path& path) { return at(path); });
        return sharing::find_host_libraries(given, at(""));
    }

    [[nodiscard]] Strings folders(const HostLibraries& found) const {
        Strings lines;
        for (const Path& folder : found.folders) {
            lines.push_back(folder.lexically_relative(at("")));
        }
        return lines;
    }

    TempFolder files;

private:
    mode_t old_mask_;
};

Strings describe_libraries(const HostLibraries& found) {
    Strings lines;
    for (const auto& one : found.libraries) {
        lines.push_back(one.name + " " + std::to_string(one.major) + " [" + one.version + "] for " +
                        (one.is_supported ? std::to_string(one.cuda_major.value_or(0)) : "none"));
    }
    return lines;
}

bool can_make_roots_files() {
    if (geteuid() != 0) {
        WARN("skipped: only root can make libraries that gpuvm trusts");
    }
    return geteuid() == 0;
}

TEST_CASE("a virtual environment gives the folders of its wheels, and cuDNN's version") {
    const LibraryHost host;
    const std::string site = "venv/lib/python3.12/site-packages/";
    host.install(site + "nvidia/cublas/lib", {"libcublas.so.12", "libcublasLt.so.12"});
    host.install(site + "nvidia/cu13/lib", {"libcublas.so.13", "libcurand.so.10"});
    host.install(site + "nvidia/cudnn/lib", {"libcudnn.so.9", "libcudnn_graph.so.9"});
    host.install(site + "nvidia/nvjitlink/lib", {"libnvJitLink.so.12"});
    host.install(site + "nvidia/nccl/lib", {"libnccl.so.2"});
    host.files.link("venv/lib64", "lib");
    host.files.write(site + "nvidia_cudnn_cu12-9.19.0.56.dist-info/RECORD", "");
    host.files.write(site + "nvidia/cudnn/include/cudnn_version.h",
                     "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 19\n#define CUDNN_PATCHLEVEL 0\n");
    const HostLibraries found = host.find({"venv"});
    CHECK(host.folders(found) == Strings{site + "nvidia/cu13/lib", site + "nvidia/cublas/lib",
                                         site + "nvidia/cudnn/lib", site + "nvidia/nvjitlink/lib"});
    CHECK(describe_libraries(found) == Strings{"cuBLAS 13 [] for 13", "cuBLAS 12 [] for 12", "cuBLASLt 12 [] for 12",
                                               "cuDNN 9 [9.19.0] for 12", "cuRAND 10 [] for 13"});
    CHECK(found.unused.empty());
    CHECK(host.find({site}) == found);
    CHECK(host.find({site + "nvidia/", "venv"}) == found);
}

TEST_CASE("a pipe in place of cuDNN's header does not stop the search") {
    const LibraryHost host;
    host.install("env/lib", {"libcudnn.so.9"});
    host.files.write("env/include/cudnn.h", "");
    REQUIRE(mkfifo((host.find({"env"}).folders.at(0) / "../include/cudnn_version.h").c_str(), 0644) == 0);
    CHECK(host.find({"env"}).libraries.at(0).version.empty());
}

TEST_CASE("a worker also gets the folders that a library's link leads to") {
    const LibraryHost host;
    host.install("cache/cufft", {"libcufft.so.11.4.1"});
    host.files.link("conda/lib/libcufft.so.11", "../../cache/cufft/libcufft.so.11.4.1");
    host.files.link("conda/lib/libcurand.so.10", "missing");
    const HostLibraries found = host.find({"conda"});
    CHECK(host.folders(found) == Strings{"conda/lib", "cache/cufft"});
    CHECK(describe_libraries(found) == Strings{"cuFFT 11 [11.4.1] for 12"});
}

TEST_CASE("a library that the driver cannot run hides none that it can") {
    const LibraryHost host;
    host.install("13/lib64", {"libcublas.so.13.1.0", "libcusparse.so.12.6.3"});
    host.install("12/lib64", {"libcublas.so.12.9.1", "libcusparse.so.12.5.10"});
    host.install("11/lib64", {"libcublas.so.11.11.3", "libcusolver.so.11.4.1", "libcudnn.so.8.9.7"});
    CHECK(host.folders(host.find({"11", "13", "12"})) == Strings{"13/lib64", "12/lib64", "11/lib64"});
    host.files.write("sys/module/nvidia/version", "575.57.08\n");
    const HostLibraries found = host.find({"11", "13", "12"});
    CHECK(describe_libraries(found) == Strings{"cuBLAS 13 [13.1.0] for 13", "cuBLAS 12 [12.9.1] for 12",
                                               "cuBLAS 11 [11.11.3] for none", "cuDNN 8 [8.9.7] for none",
                                               "cuSPARSE 12 [12.5.10] for 12", "cuSOLVER 11 [11.4.1] for none"});
    CHECK(!found.named("cuBLAS").at(0).is_usable(sharing::newest_cuda_major("575.57.08")));
    CHECK(found.named("cuBLAS").at(0).is_usable(sharing::newest_cuda_major("580.95.05")));
}

TEST_CASE("a place without NVIDIA's own readable libraries is left out with its cause") {
    const LibraryHost host;
    host.install("toolkit/lib64/stubs", {"libcublas.so.13"});
    host.install("guest", {"libcublas.so.13"});
    host.files.write("guest/libgpuvm-preload.so", "");
    host.files.link("linked/libcublas.so.13", "../guest/libcublas.so.13");
    host.install("private", {"libcublas.so.13"});
    REQUIRE(chmod(host.at("private/libcublas.so.13").c_str(), 0640) == 0);
    const auto [place, cause] = GENERATE(table<std::string, std::string>({{"toolkit", "has none"},
                                                                          {"toolkit/lib64/stubs", "is a stub"},
                                                                          {"guest", "gpuvm's libraries"},
                                                                          {"linked", "gpuvm's libraries"},
                                                                          {"private", "may not read"},
                                                                          {"missing", "No such file"}}));
    const HostLibraries found = host.find({place});
    CHECK(found.folders.empty());
    REQUIRE(found.unused.size() == 1);
    CHECK(found.unused[0].path == host.at(place));
    CHECK(contains(found.unused[0].cause, cause));
}

TEST_CASE("the command line comes before the configuration, toolkits and packages") {
    if (!can_make_roots_files()) {
        return;
    }
    const LibraryHost host;
    const Strings folders{"given",
                          "opt/conda/lib",
                          "usr/local/cuda-12.4/lib64",
                          "usr/local/cuda-12.10/lib64",
                          "usr/local/cuda-12.9/lib64",
                          "usr/lib/x86_64-linux-gnu"};
    for (const std::string& folder : folders) {
        host.install(folder, {"libcurand.so.10.3"});
    }
    host.files.link("usr/local/cuda", "cuda-12.4");
    CHECK(host.find().libraries.at(0).path == host.at("usr/local/cuda-12.4/lib64/libcurand.so.10"));
    host.configure("opt/conda");
    CHECK(host.folders(host.find({"given"})) == folders);
}

TEST_CASE("libraries that another account can change are used only if the command line names them") {
    if (!can_make_roots_files()) {
        return;
    }
    const LibraryHost host;
    host.install("opt/env/lib", {"libcudnn.so.9"});
    host.install("cache/files", {"libcudnn_ops.so.9"});
    host.files.link("opt/env/lib/libcudnn_ops.so.9", host.at("cache/files/libcudnn_ops.so.9"));
    host.configure("opt/env");
    const Path path = host.at(GENERATE("opt", "opt/env/lib", "opt/env/lib/libcudnn.so.9", "cache"));
    const auto [owner, group, mode, is_trusted] = GENERATE(table<uid_t, gid_t, mode_t, bool>({{0, 0, 0775, true},
                                                                                              {0, 1000, 0755, true},
                                                                                              {1000, 0, 0755, false},
                                                                                              {0, 1000, 0775, false},
                                                                                              {0, 0, 0757, false}}));
    REQUIRE((chown(path.c_str(), owner, group) == 0 && chmod(path.c_str(), mode) == 0));
    const HostLibraries found = host.find();
    CHECK(found.folders.empty() != is_trusted);
    if (!is_trusted) {
        CHECK(contains(found.unused.at(0).cause, "can change " + path.string() + ","));
    }
    CHECK(host.find({"opt/env"}).libraries.size() == 1);
}

TEST_CASE("gpuvm and the service refuse the same values of cuda_libraries") {
    const LibraryHost host;
    const std::string text = GENERATE(R"({"cuda_libraries": ["venv"]})", R"({"cuda_libraries": 1})", "{");
    host.files.write("etc/gpuvm/config.json", text);
    CHECK(host.find().unused.at(0).path == host.at("etc/gpuvm/config.json"));
    CHECK(thrown_by([&] { return cli::parse_config(text, "config.json"); }).code == codes::bad_config);
    CHECK_NOTHROW(cli::parse_config(R"({"cuda_libraries": "/opt/env"})", "config.json"));
}

} // namespace
} // namespace gpuvm::test
