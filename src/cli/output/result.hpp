#pragma once

#include "gpuvm/engine/change.hpp"
#include "gpuvm/engine/doctor.hpp"
#include "gpuvm/engine/quarantine.hpp"
#include "gpuvm/engine/queries.hpp"
#include "gpuvm/job/report.hpp"
#include "gpuvm/prepare/prepare.hpp"
#include "gpuvm/verify/verdict.hpp"

#include <variant>

namespace gpuvm::cli {

struct Listing {
    Inventory inventory;
    std::vector<Card> cards;
    bool for_prometheus = false;
};

struct Completions {
    std::vector<std::string> words;
};

struct CheckList {
    std::set<protocol::Check> selected;
};

/// What a command has to say. A Host is the output of `dump-host`.
using Result = std::variant<Listing, CardDetails, Topology, Host, DoctorReport, ChangeReport, Rendered, Verdict,
                            CheckList, JobReport, QuarantineReport, Preparation, Completions>;

/// 1 if it is a fault that was found. A job's may be any status.
[[nodiscard]] Exit exit_of(const Result& result);
[[nodiscard]] std::vector<Finding> findings_of(const Result& result);

/// One object and a newline.
[[nodiscard]] std::string to_json_text(const Result& result);
[[nodiscard]] std::string to_json_text(const Error& error);

/// For people. Findings are not part of it, since they go to standard error, unless they are the
/// result, as doctor's are.
[[nodiscard]] std::string to_text(const Result& result, bool colour);
[[nodiscard]] std::string to_text(const Finding& finding, bool colour);

} // namespace gpuvm::cli
