// The text of `verify` and of `verify --list-checks`.

#include "cli/output/table.hpp"
#include "cli/output/text_output.hpp"
#include "gpuvm/base/overloaded.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/terminal.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/core.h>

namespace gpuvm::cli {
namespace {

using protocol::Check;

/// Returns the templates of the lines that sum up a check which has passed. A template is a list of phrases with "|"
/// between them, and each phrase has one {metric}.
std::vector<std::string_view> summary_templates(std::string_view check) {
    const std::map<std::string_view, std::vector<std::string_view>> lines{
        {"guest-pci", {"{id}|functions: {functions}|BARs: {bars}|on {driver}"}},
        {"device-query",
         {"{name}|capability {compute_capability}|{sms} SMs|{cuda_cores} cores|{memory_bytes}",
          "driver {driver_version}|CUDA up to {cuda_version}|{compute_mode} mode|MPS {mps}|MIG {mig}",
          "ECC {ecc_mode}|confidential mode {confidential_mode}|VBIOS {vbios_version}|virtualization: {virtualization}",
          "{features}", "{uuid}"}},
        {"vector-add", {"{elements} sums|{bandwidth_gb_s} GB/s|{percent_of_peak}% of peak"}},
        {"p2p", {"{link}|copies {copy_gb_s} GB/s|stores {store_gb_s} GB/s|loads {latency_us} us|IPC {ipc}"}},
        {"health",
         {"{temperature_c} C|{power_w} W|ECC errors: {ecc_uncorrected}|remapped rows: {remapped_rows}|retired pages: "
          "{retired_pages}"}},
        {"memory",
         {"{bytes}|{percent_of_memory}% of the card|{percent_of_card}% of the card|{bandwidth_gb_s} "
          "GB/s|{percent_of_peak}% of peak"}},
        {"host-transfer",
         {"to the GPU {to_gpu_gb_s} GB/s|back {from_gpu_gb_s} GB/s|the link carries {link_gb_s} GB/s"}},
        {"compute",
         {"{sms_tested} SMs|FP32 {fp32_gflops}FLOP/s|FP64 {fp64_gflops}FLOP/s|int8 {int8_gops}OP/s",
          "tensor FP16 {tensor_fp16_gflops}FLOP/s|BF16 {tensor_bf16_gflops}FLOP/s|TF32 {tensor_tf32_gflops}FLOP/s|"
          "int8 {tensor_int8_gops}OP/s"}},
        {"concurrency", {"{kernels_at_once} kernels at once|a second process {second_process}"}},
        {"unified-memory", {"{elements} sums"}},
        {"multi-gpu",
         {"{ranks} ranks|copies: {transport}|all-reduce {all_reduce_gb_s} GB/s",
          "Monte Carlo speed-up {monte_carlo_speedup}|QFT of {qft_qubits} qubits|speed-up {qft_speedup}"}},
        {"burn",
         {"{gflops}FLOP/s|{power_w} W|{percent_of_power_limit}% of the limit|up to {temperature_c} C|"
          "down to {sm_mhz} MHz"}},
        {require_row, {"{requirement}"}},
        {baseline_row, {"{rates} rates compared|tolerance {tolerance}%"}}};
    const auto found = lines.find(check);
    return found != lines.end() ? found->second : std::vector<std::string_view>();
}

/// Puts the metrics into a template of summary_templates(). A phrase whose metric is absent is left out.
std::string fill_template(std::string_view line, const protocol::Metrics& metrics) {
    std::vector<std::string> parts;
    for (const std::string_view phrase : split(line, '|')) {
        const std::size_t open = phrase.find('{');
        const std::size_t close = phrase.find('}');
        const std::string name(phrase.substr(open + 1, close - open - 1));
        const auto found = metrics.find(name);
        if (found == metrics.end()) {
            continue;
        }
        std::string figure = metric_text(name, found->second).substr(0, 200);
        if (const auto giga = protocol::number(metrics, name);
            giga && (name.ends_with("gflops") || name.ends_with("gops"))) {
            figure = *giga < 1000 ? fmt::format("{:.3g} G", *giga) : fmt::format("{:.1f} T", *giga / 1000);
        }
        parts.push_back(fmt::format("{}{}{}", phrase.substr(0, open), figure, phrase.substr(close + 1)));
    }
    return join(parts);
}

/// Returns the lines of a check's last column: the code of its failure, why it was skipped, or its figures.
std::vector<std::string> detail_lines(const Verdict& verdict, const CheckResult& check) {
    if (check.failure) {
        const std::string cause = check.explained_by ? "; see " + verdict.checks.at(*check.explained_by).label() : "";
        return {std::string(check.failure->code.name) + cause};
    }
    if (check.skipped) {
        return {*check.skipped};
    }
    std::vector<std::string> details;
    protocol::Metrics metrics = check.metrics;
    if (const TestedGpu* gpu = verdict.find(check.gpu); gpu != nullptr && gpu->device.is_instance()) {
        metrics.erase("percent_of_memory"); // Under MIG, this metric is a share of the instance and not of the card.
    }
    for (const std::string_view line : summary_templates(check.name)) {
        if (std::string text = fill_template(line, metrics); !text.empty() || details.empty()) {
            details.push_back(std::move(text));
        }
    }
    for (const Finding& warning : check.warnings) {
        details.push_back("warning: " + std::string(warning.code.name));
    }
    return details;
}

/// Returns whether this is the p2p check between two different GPUs.
bool is_p2p_pair(const CheckResult& check) {
    return check.is(Check::p2p) && check.peer && !check.loopback;
}

/// Returns the p2p results as a matrix, with a row for each sending GPU and a column for each receiving GPU.
std::string peer_matrix(const Verdict& verdict, const TextStyle& style) {
    Table table;
    std::vector<std::string> heading{"p2p: GB/s, us, link"};
    for (std::size_t index = 0; index < verdict.gpus.size(); ++index) {
        heading.push_back(fmt::format("to {}", index));
    }
    table.add(heading);
    for (const TestedGpu& sender : verdict.gpus) {
        std::vector<std::string> row(heading.size(), "-");
        row.front() = fmt::format("{} {}", &sender - verdict.gpus.data(), sender.name.str());
        for (const CheckResult& check : verdict.checks) {
            if (!is_p2p_pair(check) || check.gpu != sender.name) {
                continue;
            }
            const auto figure = [&](const char* name) { return protocol::number(check.metrics, name).value_or(0); };
            const auto link = protocol::value<std::string>(check.metrics, "link");
            row.at(static_cast<std::size_t>(verdict.find(check.peer) - verdict.gpus.data()) + 1) =
                check.status() != Status::pass
                    ? std::string(name_of(check.status()))
                    : fmt::format("{:.0f} {:.1f} {}", figure("copy_gb_s"), figure("latency_us"),
                                  link == "NVLink" ? "NV" : link.substr(0, 4));
        }
        table.add(row);
    }
    return "\n" + table.str(style);
}

/// Returns a table of at most twelve of a check's samples, evenly spaced and ending with the last.
std::string sample_table(const CheckResult& check, const TextStyle& style) {
    const std::size_t stride = (check.samples.size() + 11) / 12;
    Table table;
    for (std::size_t index = (check.samples.size() - 1) % stride; index < check.samples.size(); index += stride) {
        std::vector<std::string> row{""};
        for (const char* phrase :
             {"{seconds} s", "{gflops}FLOP/s", "{power_w} W", "{sm_mhz} MHz", "{temperature_c} C", "{throttling}"}) {
            row.push_back(fill_template(phrase, check.samples[index]));
        }
        table.add(row);
    }
    return "\n" + check.label() + "\n" + table.str(style);
}

/// Returns a check's place in the output. The rows of --require and --baseline come last.
std::size_t display_order(const CheckResult& check) {
    const auto known = protocol::check_named(check.name);
    return known ? static_cast<std::size_t>(*known) : protocol::all_checks().size();
}

} // namespace

std::string metric_text(const std::string& name, const protocol::Metric& metric) {
    const Overloaded format{
        [](const std::string& text) { return text; },
        [](double figure) { return fmt::format("{:g}", figure); },
        [](bool state) { return std::string(state ? "on" : "off"); },
        [](const protocol::Names& names) { return join(names); },
        [](const protocol::Numbers& numbers) {
            std::vector<std::string> texts(numbers.size());
            std::transform(numbers.begin(), numbers.end(), texts.begin(), [](auto one) { return std::to_string(one); });
            return join(texts);
        },
        [&](std::int64_t whole) {
            return name.ends_with("bytes") ? format_bytes(static_cast<std::uint64_t>(whole)) : std::to_string(whole);
        }};
    return std::visit(format, metric);
}

std::string verdict_text(const Verdict& verdict, const TextStyle& style) {
    std::vector<const CheckResult*> sorted;
    std::map<Status, std::size_t> counts;
    for (const CheckResult& check : verdict.checks) {
        sorted.push_back(&check);
        ++counts[check.status()];
    }
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](auto* a, auto* b) { return display_order(*a) < display_order(*b); });

    // With more than two GPUs, the p2p pairs are shown only in the matrix. The exceptions get a row too: a failure that
    // no other explains, and the first pair that was skipped for each reason.
    const auto pairs = std::count_if(verdict.checks.begin(), verdict.checks.end(), is_p2p_pair);
    std::set<std::optional<std::string>> reasons_shown{std::nullopt};
    Table table;
    std::string appendix = pairs > 0 ? peer_matrix(verdict, style) : "";
    for (const CheckResult* check : sorted) {
        if (pairs > 2 && is_p2p_pair(*check) &&
            (check->failure ? check->explained_by.has_value() : !reasons_shown.insert(check->skipped).second)) {
            continue;
        }
        const Status status = check->status();
        const Colour problem_colour = status == Status::fail ? Colour::red : Colour::yellow;
        const std::vector<std::string> details = detail_lines(verdict, *check);
        table.add(
            {std::string(name_of(status)), std::string(check->name), check->gpu ? check->place() : "-", details.at(0)},
            status == Status::pass ? Colour::green : problem_colour);
        for (std::size_t line = 1; line < details.size(); ++line) {
            table.add({"", "", "", details[line]});
        }
        appendix += check->samples.empty() ? "" : sample_table(*check, style);
    }
    appendix += verdict.untested.empty() ? "" : "\n";
    for (const Untested& entry : verdict.untested) {
        appendix += wrap_text("not tested: " + printable(entry.str()), style.width) + "\n";
    }
    const bool passed = verdict.passed();
    return table.str(style) + appendix + (appendix.empty() ? "" : "\n") +
           fmt::format("{}: {} passed, {} failed, {} skipped\n",
                       colourise(passed ? "PASS" : "FAIL", passed ? Colour::green : Colour::red, style),
                       counts[Status::pass], counts[Status::fail], counts[Status::skip]);
}

std::string check_list_text(const CheckList& list, const TextStyle& style) {
    Table table;
    table.add({"CHECK", "LEVEL", "SELECTED", "WHAT IT SHOWS"});
    for (const protocol::CheckInfo& info : protocol::all_checks()) {
        table.add({std::string(info.name), std::string(name_of(info.level)),
                   list.selected.contains(info.check) ? "yes" : "no", std::string(info.summary)});
    }
    return table.str(style);
}

} // namespace gpuvm::cli
