// The output of `list --format prometheus`.

#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/format.h>

namespace gpuvm::cli {
namespace {

using Labels = std::vector<std::pair<const char*, std::string>>;

/// Collects gauges in Prometheus's text format, which requires that all samples of one metric stand together.
class PrometheusGauges {
public:
    void add(const std::string& name, const char* help, const Labels& labels, double value) {
        std::string& text = gauges_[name];
        if (text.empty()) {
            text = fmt::format("# HELP gpuvm_{0} {1}\n# TYPE gpuvm_{0} gauge\n", name, help);
        }
        std::vector<std::string> pairs;
        for (const auto& [label, content] : labels) {
            pairs.push_back(fmt::format("{}=\"{}\"", label, escaped(content)));
        }
        text += fmt::format("gpuvm_{}{} {}\n", name, pairs.empty() ? "" : "{" + join(pairs, ",") + "}", value);
    }

    void add_flag(const std::string& name, const char* help, const Labels& labels, bool is_set) {
        add(name, help, labels, is_set ? 1 : 0);
    }

    [[nodiscard]] std::string str() const {
        std::string all;
        for (const auto& [name, text] : gauges_) {
            all += text;
        }
        return all;
    }

private:
    static std::string escaped(std::string_view content) {
        std::string text;
        for (const char letter : printable(content)) {
            text += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
        }
        return text;
    }

    std::map<std::string, std::string> gauges_;
};

void add_measurement(PrometheusGauges& out, const Measurement& last) {
    const Labels card{{"address", last.device.address.str()}};
    out.add_flag("gpu_verify_passed", "1 if the GPU passed each of its checks the last time that the check ran.", card,
                 last.passed());
    out.add("gpu_verify_timestamp_seconds", "The Unix time of the GPU's last verify.", card,
            static_cast<double>(last.time.time_since_epoch().count()));
    out.add("gpu_verify_age_seconds", "The time from the GPU's last verify to this output.", card,
            static_cast<double>((current_time() - last.time).count()));
    // Each rate is stored in units of 10^9 a second. The end of its name says whether it counts bytes.
    for (const auto& [name, rate] : last.rates) {
        const Labels labels{card.front(), {"rate", name}};
        if (name.ends_with("gb_s")) {
            out.add("gpu_rate_bytes_per_second", "A bandwidth of the GPU, as verify last measured it.", labels,
                    rate * 1e9);
        } else {
            out.add("gpu_rate_operations_per_second", "An arithmetic rate of the GPU, as verify last measured it.",
                    labels, rate * 1e9);
        }
    }
}

void add_sharing(PrometheusGauges& out, PciAddress gpu, const CardSharing& sharing) {
    const Labels card{{"address", gpu.str()}};
    out.add("gpu_shared_bytes", "The sum of the limits of the GPU's shares.", card,
            static_cast<double>(sharing.shared_bytes));
    if (sharing.left_bytes) {
        out.add("gpu_unshared_bytes", "The memory of a shared GPU that no share has.", card,
                static_cast<double>(*sharing.left_bytes));
    }
    std::set<std::string> names;
    for (const auto& [owner, use] : sharing.shares) {
        // A record can outlive its domain and have the name of a newer one, but a sample may appear only once.
        if (!names.insert(owner.name).second) {
            continue;
        }
        const Labels labels{card.front(), {"domain", owner.name}};
        out.add("share_limit_bytes", "The limit on the GPU memory of a domain's share.", labels,
                static_cast<double>(use.share.memory_bytes));
        if (use.share.compute_percent) {
            out.add("share_compute_ratio", "The part of the GPU's time that a share has while others want it.", labels,
                    static_cast<double>(*use.share.compute_percent) / sharing::whole_card_percent);
        }
        out.add_flag("share_mps", "1 if the guest's new processes run under MPS.", labels, use.share.mps);
        out.add_flag("share_faulty", "1 if the guest cannot use its share now.", labels, !use.fault.empty());
        if (use.used_bytes && use.processes) {
            out.add("share_used_bytes", "The GPU memory that the guest's processes use.", labels,
                    static_cast<double>(*use.used_bytes));
            out.add("share_processes", "The number of the guest's processes that use its share.", labels,
                    *use.processes);
        }
    }
}

void add_card(PrometheusGauges& out, const Inventory& inventory, const Card& card) {
    const PciDevice& gpu = inventory.world.host.at(card.gpu);
    const std::pair<const char*, std::string> address{"address", gpu.address.str()};
    out.add("gpu_info", "Always 1. The labels describe a GPU of the host.",
            {address, {"id", gpu.id.str()}, {"model", gpu.model.value_or("")}, {"driver", gpu.driver.value_or("")}}, 1);
    for (const CardOwner& owner : inventory.owners(card)) {
        out.add("gpu_owner", "Always 1. The labels name a GPU and a domain or job that has it.",
                {address, {"domain", owner.name}}, 1);
    }
    if (inventory.owners_known) {
        out.add_flag("gpu_free",
                     "1 if the GPU has no owner, is not divided, is not reserved for a job, and is not in quarantine.",
                     {address}, inventory.is_free(card));
    }
    out.add_flag("gpu_quarantined", "1 if the GPU is in quarantine.", {address}, inventory.quarantine(card) != nullptr);
    out.add_flag("gpu_reserved", "1 if the GPU has no owner, and is reserved for a queued job.", {address},
                 inventory.reserved_for(card) != nullptr);
    if (const Measurement* last = inventory.last_verify(card)) {
        add_measurement(out, *last);
    }
    if (const auto sharing = inventory.sharing(card)) {
        add_sharing(out, card.gpu, *sharing);
    }
}

} // namespace

std::string prometheus_text(const Listing& listing) {
    PrometheusGauges out;
    out.add_flag("owners_known",
                 "1 if libvirt answered. If it is 0, gpuvm_gpu_free is absent and gpuvm_gpu_owner lacks the domains.",
                 {}, listing.inventory.owners_known);
    for (const Card& card : listing.cards) {
        add_card(out, listing.inventory, card);
    }
    if (const auto is_up = listing.inventory.share_service.is_up) {
        out.add_flag("share_service_up", "1 if the share service is running.", {}, *is_up);
    }
    std::map<std::string_view, int> jobs{{"waiting", 0}, {"running", 0}, {"kept", 0}, {"ended", 0}};
    for (const Lease& lease : *listing.inventory.world.leases) {
        ++jobs[lease.state()];
    }
    for (const auto& [state, count] : jobs) {
        out.add("jobs", "The number of jobs in each state.", {{"state", std::string(state)}}, count);
    }
    return out.str();
}

} // namespace gpuvm::cli
