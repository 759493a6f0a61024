#include "cli/output/text_output.hpp"
#include "gpuvm/base/text.hpp"

#include <fmt/format.h>

namespace gpuvm::cli {
namespace {

using Labels = std::vector<std::pair<const char*, std::string>>;

/// In Prometheus's text format, where the samples of one metric have to stand together.
class Exposition {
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

void add_measurement(Exposition& out, const Measurement& last) {
    const Labels card{{"address", last.device.address.str()}};
    out.add_flag("gpu_verify_passed", "Whether each check that it has had passed the last time.", card, last.passed());
    out.add("gpu_verify_timestamp_seconds", "When its last verify was.", card,
            static_cast<double>(last.time.time_since_epoch().count()));
    out.add("gpu_verify_age_seconds", "How long before this output that was.", card,
            static_cast<double>((current_time() - last.time).count()));
    // Every rate is in thousands of millions, and its name ends in its unit.
    for (const auto& [name, rate] : last.rates) {
        const Labels labels{card.front(), {"rate", name}};
        if (name.ends_with("gb_s")) {
            out.add("gpu_rate_bytes_per_second", "A bandwidth that verify last measured.", labels, rate * 1e9);
        } else {
            out.add("gpu_rate_operations_per_second", "An arithmetic rate that verify last measured.", labels,
                    rate * 1e9);
        }
    }
}

void add_card(Exposition& out, const Inventory& inventory, const Card& card) {
    const PciDevice& gpu = inventory.world.host.at(card.gpu);
    const std::pair<const char*, std::string> address{"address", gpu.address.str()};
    out.add("gpu_info", "Each GPU of the host.",
            {address, {"id", gpu.id.str()}, {"model", gpu.model.value_or("")}, {"driver", gpu.driver.value_or("")}}, 1);
    for (const std::string& owner : inventory.owners(card)) {
        out.add("gpu_owner", "Each domain or job that has the GPU.", {address, {"domain", owner}}, 1);
    }
    if (inventory.owners_known) {
        out.add_flag("gpu_free", "Whether it has no owner, and is not in quarantine.", {address},
                     inventory.is_free(card));
    }
    out.add_flag("gpu_quarantined", "Whether it is in quarantine.", {address},
                 record_of(*inventory.world.quarantines, gpu) != nullptr);
    if (const Measurement* last = record_of(*inventory.world.measurements, gpu)) {
        add_measurement(out, *last);
    }
}

} // namespace

std::string prometheus_text(const Listing& listing) {
    Exposition out;
    out.add_flag("owners_known", "Whether libvirt answered.", {}, listing.inventory.owners_known);
    for (const Card& card : listing.cards) {
        add_card(out, listing.inventory, card);
    }
    std::map<std::string_view, int> jobs{{"waiting", 0}, {"running", 0}, {"kept", 0}, {"ended", 0}};
    for (const Lease& lease : *listing.inventory.world.leases) {
        ++jobs[lease.state()];
    }
    for (const auto& [state, count] : jobs) {
        out.add("jobs", "How many jobs are in each state.", {{"state", std::string(state)}}, count);
    }
    return out.str();
}

} // namespace gpuvm::cli
