#pragma once

#include "cli/output/result.hpp"

/// The parts of `to_text` that have files of their own.
namespace gpuvm::cli {

[[nodiscard]] std::string listing_text(const Listing& listing);
[[nodiscard]] std::string prometheus_text(const Listing& listing);
[[nodiscard]] std::string details_text(const CardDetails& details);
[[nodiscard]] std::string topology_text(const Topology& topology);
[[nodiscard]] std::string verdict_text(const Verdict& verdict, bool colour);
[[nodiscard]] std::string check_list_text(const CheckList& list);
/// Nothing unless it is a dry run, since standard output is the job's.
[[nodiscard]] std::string job_text(const JobReport& report);
/// For standard error.
[[nodiscard]] std::string kept_text(const JobReport& report);
[[nodiscard]] std::string queue_text(const Leases& leases);
[[nodiscard]] std::string quarantine_text(const QuarantineReport& report);
[[nodiscard]] std::string preparation_text(const Preparation& preparation);
[[nodiscard]] std::string metric_text(const std::string& name, const protocol::Metric& metric);

/// "Gen4 x16"
[[nodiscard]] std::string link_text(double speed_gt_s, int width);
[[nodiscard]] std::string owner_text(const Inventory& inventory, const Card& card);

} // namespace gpuvm::cli
