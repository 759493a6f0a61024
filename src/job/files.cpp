#include "gpuvm/job/files.hpp"

#include "gpuvm/base/process/watchdog.hpp"
#include "job/same_file.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// Calls `callback` for each file and link at or below `top`, with its path relative to `top`.
void for_each_file(const Path& top, const std::function<void(const Path&)>& callback) {
    namespace fs = std::filesystem;
    std::error_code error;
    if (fs::is_regular_file(top, error)) {
        callback("");
    }
    for (fs::recursive_directory_iterator entry(top, fs::directory_options::skip_permission_denied, error);
         !error && entry != end(entry); entry.increment(error)) {
        check_stop();
        if (std::error_code ignored; entry->is_symlink(ignored) || !entry->is_directory(ignored)) {
            callback(entry->path().lexically_relative(top));
        }
    }
}

} // namespace

JobFiles::JobFiles(FileRequest request) : request_(std::move(request)), downloader_(request_.destination) {}

Findings JobFiles::send(const RemoteFolder& remote) {
    const CopyInResult sent = copy_in(remote, request_.inputs);
    downloader_.record_inputs(remote, request_.all_results(), request_.inputs, sent.names);
    if (sent.left_out.empty()) {
        return {};
    }
    return {as_warning({codes::not_copied, "some files of --copy-in were left out",
                        "these are pipes, sockets or devices: " + sent.left_out.str(),
                        "save what the job needs of them to regular files"})};
}

Findings JobFiles::fetch_one(const RemoteFolder& remote, const Copy& copy, bool is_required) {
    const FetchResult fetched = downloader_.fetch(remote, copy);
    const std::string path = copy.source.string();
    Findings findings;
    if (!fetched.is_present && is_required) {
        findings.push_back(
            {codes::result_missing, "the job did not make " + path,
             fetched.has_inputs ? "that path has only unchanged files that came in with --copy-in" : "",
             "correct the path, which is relative to the job's folder, or name it with --copy-out-optional"});
    }
    if (!fetched.failed.empty()) {
        findings.push_back(
            {codes::copy_failed, fmt::format("not all of {} was copied out", path),
             "these failed: " + fetched.failed.str(),
             "correct the cause beside each name; a job must end the processes that write to its results"});
    }
    if (!fetched.left_out.empty()) {
        findings.push_back(
            as_warning({codes::not_copied, fmt::format("parts of {} were left out", path),
                        "these are special files, or links that lead out of that path: " + fetched.left_out.str(),
                        "make the job write regular files there instead"}));
    }
    return findings;
}

Findings JobFiles::older_files() const {
    // The file of --result and redirected output also belong to this job, although they are not copied.
    const std::vector<Path> own{request_.result_file.value_or(""), "/dev/stdout", "/dev/stderr"};
    std::unordered_set<std::size_t> seen;
    TruncatedList older;
    for (const Copy& copy : request_.all_results()) {
        for_each_file(path_below(request_.destination, copy.name), [&](const Path& subpath) {
            const Path name = path_below(copy.name, subpath);
            const auto is_it = [&](const Path& one) { return is_same_file(one, request_.destination / name); };
            if (!downloader_.has_written(name) && seen.insert(hash_value(name)).second &&
                std::ranges::none_of(own, is_it)) {
                older.add(name.string());
            }
        });
    }
    if (older.empty()) {
        return {};
    }
    return {
        as_warning({codes::older_files, "some files among the results are not from this job", older.str(),
                    "do not use them as this job's results; if an earlier job has left them, clear the folder first"})};
}

void JobFiles::fetch(const RemoteFolder& remote, JobReport& report) {
    const std::vector<Copy> copies = request_.all_results();
    try {
        for (std::size_t index = 0; index < copies.size(); ++index) {
            Findings findings;
            try {
                findings = fetch_one(remote, copies[index], index < request_.results.size());
            } catch (const std::exception& exception) {
                check_stop();
                findings = {to_error(exception).finding()};
            }
            for (const Finding& finding : findings) {
                report.fail_unless_failed(finding, Phase::copy_out);
            }
        }
        report.note(older_files());
    } catch (const Error& stop) {
        report.fail(stop, Phase::copy_out);
        report.note(
            {as_warning({codes::not_copied, "the copy of the results was stopped",
                         "each file is whole, but some may be missing or from an earlier job", "run the job again"})});
    }
}

} // namespace gpuvm
