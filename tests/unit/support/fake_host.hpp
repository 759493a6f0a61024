#pragma once

#include "engine/control/control.hpp"
#include "engine/store/share_records.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/plan/checks/hung_unbind.hpp"
#include "support/planning.hpp"

#include <functional>

/// A host and a domain in memory, for tests of the engine that need no root. They follow what the kernel and libvirt do
/// in the lab. Boot rules, the hook and the state folder are real files in a temporary folder.
namespace gpuvm::test {

/// Is called just before and just after each call that changes something, and after each step. A test throws from it to
/// make the engine fail or die at that moment. The argument names the moment, such as "before define".
using MomentHook = std::function<void(const std::string&)>;

class FakeHost final : public HostControl {
public:
    explicit FakeHost(const MomentHook& moment) : moment_(moment) {
        tree_.write("etc/udev/rules.d/README", "");
        for (auto& [address, device] : host.devices) {
            device.usage->holders.emplace();
            host_drivers_[address] = device.driver;
        }
    }

    [[nodiscard]] Path root() const override { return tree_.root(); }
    [[nodiscard]] std::optional<std::string> driver(PciAddress address) const override {
        return host.at(address).driver;
    }
    [[nodiscard]] std::string vfio_driver(PciAddress /*address*/) const override { return "vfio-pci"; }
    [[nodiscard]] Usage usage(const PciDevice& device) override { return *host.at(device.address).usage; }
    [[nodiscard]] std::optional<std::vector<Holder>> holders(const PciDevice& device) override {
        return usage(device).holders;
    }
    [[nodiscard]] Persistence persistence(PciAddress gpu) const override { return host.at(gpu).usage->persistence; }

    /// gpuvm unbinds the old driver, and libvirt then sets the override and probes. This can stop between any two.
    void bind_to_vfio(PciAddress address) override {
        moment_("before bind");
        unbind(address);
        if (address == hanging) {
            host.devices.at(address).unbind_hangs = true;
            throw Error(hung_unbind(address), Exit::not_rolled_back);
        }
        overrides.insert(address);
        moment_("after the override is set");
        host.devices.at(address).driver = "vfio-pci";
        moment_("after bind");
    }
    void bind_to_host(PciAddress address) override {
        moment_("before release");
        REQUIRE_FALSE(host.at(address).unbind_hangs);
        overrides.erase(address);
        unbind(address);
        host.devices.at(address).driver = host_drivers_.at(address);
        moment_("after release");
    }
    void load_modules(PciAddress /*address*/) override {}
    void clear_stray_override(PciAddress address) override {
        if (!host.at(address).on_vfio()) {
            overrides.erase(address);
        }
    }
    void set_persistence(PciAddress gpu, bool on) override {
        moment_(on ? "before persistence on" : "before persistence off");
        REQUIRE(driver(gpu) == "nvidia");
        host.devices.at(gpu).usage->persistence = on ? Persistence::on : Persistence::off;
        moment_(on ? "after persistence on" : "after persistence off");
    }
    void reload_hooks() override { moment_("before reload"); }
    void enable_share_service(bool /*starts*/) override {
        moment_("before the service starts");
        runs_share_service = true;
    }
    /// The service takes up each record as soon as it is written.
    [[nodiscard]] std::optional<sharing::ServiceStatus> share_service() const override {
        sharing::ServiceStatus status;
        for (const auto& [uuid, record] : load_share_records(root() / "state")) {
            status[uuid] = {{{record.gpus.front()}}, record.memory_bytes};
        }
        return runs_share_service ? std::optional(status) : std::nullopt;
    }
    [[nodiscard]] std::uint64_t share_file_size(const std::string& uuid) const override {
        return sharing::load_share(root() / "state", uuid).value().file_bytes;
    }
    void write_audit_entry(const AuditEntry& entry) override {
        logged_devices[std::string(entry.action)] = entry.devices;
        moment_("after step " + std::string(entry.action));
    }
    void mark_stuck(bool /*stuck*/) override {}
    void release_lock() override { has_lock = false; }
    void retake_lock() override { has_lock = true; }

    Host host = sample_world().host;
    bool has_lock = true;
    bool runs_share_service = false;
    /// The device whose driver never lets go of it.
    std::optional<PciAddress> hanging;
    /// The devices whose `driver_override` names VFIO.
    std::set<PciAddress> overrides;
    /// The devices of the last entry in the systemd journal for each action.
    std::map<std::string, std::vector<PciAddress>> logged_devices;

private:
    void unbind(PciAddress address) {
        PciDevice& device = host.devices.at(address);
        INFO("a real unbind of " << address.str() << " would hang");
        REQUIRE(device.usage->holders.value().empty());
        REQUIRE(device.usage->persistence != Persistence::on);
        device.driver.reset();
        moment_("between two drivers");
    }

    const MomentHook& moment_;
    TempFolder tree_;
    std::map<PciAddress, std::optional<std::string>> host_drivers_;
};

/// Reports the saves that are added to a list after the watch was made.
class FakeSaveWatch final : public virt::SaveWatch {
public:
    explicit FakeSaveWatch(const virt::Saves& all) : all_(all), first_(std::ssize(all)) {}

    virt::Saves saves() override { return {all_.begin() + first_, all_.end()}; }

private:
    const virt::Saves& all_;
    std::ptrdiff_t first_;
};

class FakeDomain final : public DomainControl {
public:
    FakeDomain(FakeHost& host, const MomentHook& moment) : host_(host), moment_(moment) {}

    [[nodiscard]] std::string name() const override { return state.name; }
    [[nodiscard]] std::string stored_xml() const override { return state.stored_xml; }
    [[nodiscard]] std::string live_xml() const override { return state.live_xml.value_or(state.stored_xml); }
    [[nodiscard]] bool is_running() const override { return state.live_xml.has_value(); }

    [[nodiscard]] std::unique_ptr<virt::SaveWatch> watch_saves() override {
        return std::make_unique<FakeSaveWatch>(saves_);
    }

    void define(const std::string& xml) override {
        moment_("before define");
        save(xml);
        moment_("after define");
    }
    [[nodiscard]] bool remove_stored_device(const std::string& hostdev_xml) override {
        moment_("before remove");
        const Definition stored(state.stored_xml);
        stored.hostdev(source_of(hostdev_xml)).value().element.remove();
        save(stored.str());
        moment_("after remove");
        return true;
    }
    void start() override {
        moment_("before start");
        if (is_running()) {
            throw Error(codes::start_failed, "domain is already running", "", "");
        }
        boot();
    }
    void plug(const std::string& hostdev_xml) override {
        moment_("before plug");
        if (!is_running()) {
            throw Error(codes::plug_failed, "domain is not running", "", "");
        }
        give_to_qemu(source_of(hostdev_xml));
        state.live_xml->insert(state.live_xml->find("</devices>"), hostdev_xml);
        moment_("after plug");
    }
    void request_unplug(const std::string& hostdev_xml) override {
        moment_("before unplug");
        if (ignores_unplug) {
            return;
        }
        const PciAddress address = source_of(hostdev_xml);
        Definition live(live_xml());
        live.hostdev(address).value().element.remove();
        state.live_xml = live.str();
        host_.host.devices.at(address).usage->holders.emplace();
        moment_("after unplug");
    }

    /// Stores a definition, as any program can.
    void save(const std::string& xml) {
        state.stored_xml = xml;
        saves_.push_back(shows_saved_xml ? std::optional(xml) : std::nullopt);
    }
    /// Starts the guest, as any program can. Like libvirt, it gives the guest a new ID.
    void boot() {
        const Definition live(state.stored_xml);
        for (const PciAddress address : live.host_addresses()) {
            give_to_qemu(address);
        }
        live.root().set("id", std::to_string(++last_id_));
        state.live_xml = live.str();
    }
    void power_off() {
        for (const PciAddress address : Definition(live_xml()).host_addresses()) {
            host_.host.devices.at(address).usage->holders.emplace();
        }
        state.live_xml.reset();
    }

    /// An i440fx machine, since that can take a hot-plugged card without a reserved port.
    DomainState state{"vm", "own", domain_xml("", "pc")};
    bool ignores_unplug = false;
    /// False if a watch can only count the saves, as it does for a user who may not read libvirt's files.
    bool shows_saved_xml = true;

private:
    static PciAddress source_of(const std::string& hostdev_xml) {
        return Definition(domain_xml(hostdev_xml)).host_addresses().at(0);
    }
    void give_to_qemu(PciAddress address) {
        PciDevice& device = host_.host.devices.at(address);
        REQUIRE(device.on_vfio());
        device.usage->holders = {{1234, "qemu"}};
    }

    FakeHost& host_;
    const MomentHook& moment_;
    virt::Saves saves_;
    int last_id_ = 0;
};

} // namespace gpuvm::test
