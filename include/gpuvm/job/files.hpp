#pragma once

#include "gpuvm/guest/transfer/copy_out.hpp"
#include "gpuvm/job/report.hpp"

namespace gpuvm {

/// The paths that a job's command line names.
struct FileRequest {
    std::vector<Copy> inputs;
    std::vector<Copy> results;
    /// Results that a job need not make.
    std::vector<Copy> optional_results;
    /// The folder that takes the results.
    Path destination = ".";
    /// The file of --result, which may lie among the results.
    std::optional<Path> result_file = {};

    /// From the values of --copy-in, --copy-out and --copy-out-optional. Throws `usage` or `unreadable-file`.
    [[nodiscard]] static FileRequest of(const std::vector<std::string>& inputs, const std::vector<std::string>& results,
                                        const std::vector<std::string>& optional_results);

    [[nodiscard]] bool has_results() const { return !results.empty() || !optional_results.empty(); }
    [[nodiscard]] std::vector<Copy> all_results() const;
};

/// Set for a gpuvm that runs a command for another machine's gpuvm. Its value is the folder that takes a job's results.
inline constexpr const char* forwarded_variable = "GPUVM_FORWARDED";

/// Takes a job's files to where it runs, and brings its results back.
class JobFiles {
public:
    explicit JobFiles(FileRequest request);

    /// Returns warnings. Throws `copy-failed`.
    [[nodiscard]] Findings send(const RemoteFolder& remote);
    /// Puts all that goes wrong into the report, a stop too. A job that has failed already keeps its status.
    void fetch(const RemoteFolder& remote, JobReport& report);

private:
    /// Returns errors and warnings.
    [[nodiscard]] Findings fetch_one(const RemoteFolder& remote, const Copy& copy, bool is_required);
    [[nodiscard]] Findings older_files() const;

    FileRequest request_;
    Downloader downloader_;
};

} // namespace gpuvm
