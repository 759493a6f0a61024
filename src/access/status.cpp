#include "gpuvm/access/status.hpp"

#include "access/quick_addresses.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/domain/edit/share.hpp"
#include "gpuvm/domain/launch/launch_mark.hpp"
#include "gpuvm/guest/saved_login.hpp"
#include "gpuvm/virt/power.hpp"

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the GPUs among the functions, in order. A card that has left the host is known by its first function.
std::vector<PciAddress> gpus_among(const Host& host, std::vector<PciAddress> functions) {
    std::erase_if(functions, [&](PciAddress address) {
        const PciDevice* device = host.find(address);
        return device != nullptr ? !device->pci_class.is_display() : address.function != 0;
    });
    std::sort(functions.begin(), functions.end());
    return functions;
}

std::vector<PciAddress> gpus_only_in(const Host& host, const Definition& one, const Definition& other) {
    std::vector<PciAddress> gpus = gpus_among(host, one.host_addresses());
    std::erase_if(gpus, [&](PciAddress address) { return other.hostdev(address).has_value(); });
    return gpus;
}

/// Runs `read`, and turns its error into a warning. One damaged record must not hide the other facts or guests.
void read_or_warn(Findings& warnings, const std::function<void()>& read) {
    try {
        read();
    } catch (const Error& error) {
        append_new(warnings, {as_warning(error.finding())});
    }
}

/// Returns the guest's RAM in KiB, which is the unit that libvirt prints. libvirt's figure includes a share's device.
std::uint64_t ram_kibibytes(const Definition& definition) {
    const auto total = parse_number<std::uint64_t>(definition.root().child("memory").text()).value_or(0);
    return total - std::min(total, share_device_bytes(definition) >> 10U);
}

/// Returns whether the guest's next start gives it another share. New terms do not wait for that.
bool is_share_pending(const Definition& live, const Definition& stored) {
    const auto device_of = [](const Definition& definition) {
        const auto share = read_share(definition);
        return share ? std::optional(share->file_bytes) : std::nullopt;
    };
    return device_of(live) != device_of(stored);
}

/// Returns the share of a definition, with the terms that are in force: those of its record.
std::optional<ShareUse> read_share_terms(const Sources& sources, const Definition& definition,
                                         const std::string& uuid) {
    const auto share = read_share(definition);
    if (!share) {
        return std::nullopt;
    }
    const auto record = sources.state_dir ? sharing::load_share(*sources.state_dir, uuid) : std::nullopt;
    return ShareUse{record ? share_in(*record) : *share};
}

void add_share_use(const Sources& sources, StatusReport& report) {
    if (std::ranges::none_of(report.guests, [](const GuestStatus& guest) { return guest.share.has_value(); })) {
        return;
    }
    const ShareServiceView service = view_share_service(sources, report.findings);
    for (GuestStatus& guest : report.guests) {
        if (guest.share) {
            guest.share = service.use_of(guest.uuid, guest.share->share);
        }
    }
}

GuestStatus describe_guest(const Sources& sources, const virt::Domain& domain, StatusReport& report) {
    GuestStatus guest{domain.name(), domain.uuid(), std::string(name_of(virt::power_state(domain)))};
    const Definition stored(domain.stored_xml_without_secrets());
    guest.gpus = gpus_among(report.host, stored.host_addresses());
    if (domain.was_running()) {
        const Definition live(domain.live_xml());
        guest.gpus = gpus_among(report.host, live.host_addresses());
        read_or_warn(report.findings, [&] { guest.pending = find_pending_changes(report.host, live, stored); });
        read_or_warn(report.findings, [&] { guest.share = read_share_terms(sources, live, guest.uuid); });
    } else {
        read_or_warn(report.findings, [&] { guest.share = read_share_terms(sources, stored, guest.uuid); });
    }
    read_or_warn(report.findings, [&] {
        if (const auto mark = read_launch_mark(stored)) {
            guest.image = mark->image;
            guest.state = mark->is_finished ? guest.state : "launching";
        }
    });
    if (!sources.state_dir) {
        return guest;
    }
    read_or_warn(report.findings, [&] {
        guest.verdict = load_guest_verdict(*sources.state_dir, guest.uuid);
        const auto gpus = guest.share ? gpus_among(report.host, guest.share->share.gpus) : guest.gpus;
        guest.verdict_is_for_these_gpus = guest.verdict && gpus_among(report.host, guest.verdict->functions) == gpus;
    });
    read_or_warn(report.findings, [&] {
        const auto address = load_saved_login(*sources.state_dir, guest.uuid).login.address;
        guest.address =
            address && domain.was_running() ? std::optional(GuestAddress{*address, "remembered"}) : std::nullopt;
    });
    return guest;
}

} // namespace

PendingChanges find_pending_changes(const Host& host, const Definition& live, const Definition& stored) {
    PendingChanges pending{gpus_only_in(host, stored, live), gpus_only_in(host, live, stored)};
    const XmlElement cpus_now = live.root().child("vcpu");
    const XmlElement cpus_next = stored.root().child("vcpu");
    if (cpus_now.text() != cpus_next.text() || cpus_now.attribute("current") != cpus_next.attribute("current")) {
        pending.settings.emplace_back("cpus");
    }
    if (ram_kibibytes(live) != ram_kibibytes(stored)) {
        pending.settings.emplace_back("memory");
    }
    if (is_share_pending(live, stored)) {
        pending.settings.emplace_back("share");
    }
    const AppliedDomainSettings applied = read_ownership(stored).domain_settings;
    DomainSettings wanted{settings_in_effect(stored, applied), applied.arguments};
    std::erase_if(wanted.arguments, [&](const Argument& one) { return !is_in_effect(stored, {{}, {one}}); });
    if (!is_in_effect(live, wanted)) {
        pending.settings.emplace_back("layout");
    }
    return pending;
}

StatusReport describe_guests(const Sources& sources, const std::optional<std::string>& domain) {
    const virt::Connection connection(sources.uri, virt::Access::read_only);
    std::vector<virt::Domain> domains = domain ? std::vector<virt::Domain>() : connection.domains();
    if (domain) {
        domains.push_back(connection.find(*domain));
    }
    std::sort(domains.begin(), domains.end(),
              [](const virt::Domain& one, const virt::Domain& other) { return one.name() < other.name(); });

    StatusReport report{observe(sources, {.models = true}).host};
    std::map<std::size_t, AddressSearch> searches;
    for (const virt::Domain& one : domains) {
        try {
            GuestStatus guest = describe_guest(sources, one, report);
            if (one.was_running()) {
                searches.try_emplace(report.guests.size(), sources.uri, one);
            }
            report.guests.push_back(std::move(guest));
        } catch (const Error&) {
            // A domain, such as a job's, can go away while it is being read.
            if (domain || connection.find_by_uuid(one.uuid())) {
                throw;
            }
        }
    }
    for (auto& [index, search] : searches) {
        if (const std::vector<GuestAddress> found = search.result(); !found.empty()) {
            report.guests[index].address = found.front();
        }
    }
    add_share_use(sources, report);
    return report;
}

} // namespace gpuvm
