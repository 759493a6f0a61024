#include "gpuvm/job/files.hpp"

#include "gpuvm/base/process/watchdog.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace gpuvm {
namespace {

bool is_same_file(const Path& one, const Path& other) {
    std::error_code ignored;
    return std::filesystem::equivalent(one, other, ignored);
}

Copy parse_input(const std::string& given) {
    Copy copy = Copy::of(given);
    std::error_code error;
    const auto status = std::filesystem::status(given, error);
    if (error) {
        throw Error(codes::unreadable_file, "--copy-in: could not find " + given, error.message(), "check the path");
    }
    if (std::filesystem::is_other(status)) {
        throw Error(codes::unreadable_file, fmt::format("--copy-in: {} is a pipe, a socket or a device", given), "",
                    "save its contents to a file, or pass a secret with --env NAME");
    }
    return copy;
}

Error name_conflict(std::string_view option, const Path& one, const Path& other, const Path& name) {
    return {codes::usage,
            fmt::format("{}: {} and {} would both become {}", option, one.string(), other.string(), name.string()), "",
            "rename one of them, or name a folder above it"};
}

void refuse_clashing_inputs(const std::vector<Copy>& inputs) {
    for (const Copy& outer : inputs) {
        for (const Copy& inner : inputs) {
            const Path competing_source = path_below(outer.source, inner.name.lexically_relative(outer.name));
            if (is_within(inner.name, outer.name) && is_present(competing_source) &&
                !is_same_file(competing_source, inner.source)) {
                throw name_conflict("--copy-in", competing_source, inner.source, inner.name);
            }
        }
    }
}

/// A clash below a folder shows only once the job has run.
void refuse_clashing_results(const std::vector<Copy>& results) {
    for (const Copy& copy : results) {
        const Copy& first = *std::ranges::find(results, copy.name, &Copy::name);
        if (first.source != copy.source) {
            throw name_conflict("--copy-out", first.source, copy.source, copy.name);
        }
    }
}

/// Calls `callback` with each file and link at or below `top`, by its path relative to that.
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

FileRequest FileRequest::of(const std::vector<std::string>& inputs, const std::vector<std::string>& results,
                            const std::vector<std::string>& optional_results) {
    FileRequest request;
    std::ranges::transform(inputs, std::back_inserter(request.inputs), parse_input);
    std::ranges::transform(results, std::back_inserter(request.results), Copy::of);
    std::ranges::transform(optional_results, std::back_inserter(request.optional_results), Copy::of);
    refuse_clashing_inputs(request.inputs);
    refuse_clashing_results(request.all_results());
    if (const char* folder = std::getenv(forwarded_variable)) {
        request.destination = folder;
    }
    return request;
}

std::vector<Copy> FileRequest::all_results() const {
    std::vector<Copy> all = results;
    all.insert(all.end(), optional_results.begin(), optional_results.end());
    return all;
}

JobFiles::JobFiles(FileRequest request) : request_(std::move(request)), downloader_(request_.destination) {}

Findings JobFiles::send(const RemoteFolder& remote) {
    const CopyInResult sent = copy_in(remote, request_.inputs);
    downloader_.record_inputs(remote, request_.all_results(), request_.inputs, sent.names);
    if (sent.left_out.empty()) {
        return {};
    }
    return {as_warning({codes::not_copied, "some files of --copy-in were left out",
                        "these are pipes, sockets or devices: " + sent.left_out.str(),
                        "save what the job needs of them to plain files"})};
}

Findings JobFiles::fetch_one(const RemoteFolder& remote, const Copy& copy, bool is_required) {
    const FetchResult fetched = downloader_.fetch(remote, copy);
    const std::string path = copy.source.string();
    Findings findings;
    if (!fetched.is_present && is_required) {
        findings.push_back({codes::result_missing, "the job did not make " + path,
                            fetched.has_inputs ? "all that is there came in with --copy-in, and is unchanged" : "",
                            "correct the path, which starts at the job's folder, or name it with --copy-out-optional"});
    }
    if (!fetched.failed.empty()) {
        findings.push_back(
            {codes::copy_failed, fmt::format("not all of {} was copied out", path),
             "these failed: " + fetched.failed.str(),
             "correct the cause beside each name; a job must end the processes that write to its results"});
    }
    if (!fetched.left_out.empty()) {
        findings.push_back(as_warning({codes::not_copied, fmt::format("parts of {} were left out", path),
                                       "these are special files, or lead out of it: " + fetched.left_out.str(),
                                       "have the job copy the files themselves there"}));
    }
    return findings;
}

Findings JobFiles::older_files() const {
    // These are this job's too, though no copy brings them.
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
    return {as_warning(
        {codes::older_files, "some files among the results are not from this job", older.str(),
         "do not take them for this job's results; if an earlier job has left them, clear the folder first"})};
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
