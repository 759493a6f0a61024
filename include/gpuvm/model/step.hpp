#pragma once

#include "gpuvm/domain/edit/edit.hpp"
#include "gpuvm/host/host.hpp"
#include "gpuvm/sharing/share_record.hpp"

#include <variant>

/// The kinds of step that a plan can have, as data. Each kind also has a StepHandler in src/engine/steps/, which
/// performs it, undoes it, and recovers it after a kill. docs/extending.md says how to add a kind.
///
/// The `libvirt` group can write the journal, and root acts on it. So no kind may be general, such as "write this text
/// to that path".
namespace gpuvm {

/// A step in words, for the output, the log and the systemd journal.
struct StepReport {
    /// The name of the step's kind, such as "bind".
    std::string action;
    /// The one device that the step is about. A step on a domain or on the hook has none.
    std::optional<PciAddress> device;
    /// What the step will do, such as "add a boot rule for 0000:01:00.0".
    std::string description;
    /// What the step has done, such as "added a boot rule for 0000:01:00.0".
    std::string result;
    /// Every device that the step concerns. The systemd journal can be searched by these.
    std::vector<PciAddress> affected_devices = {};
    /// True if the step changes a file in /etc. The JSON output lists such steps under "file_steps".
    bool changes_file = false;
};

namespace step {

/// Takes a device out of a running guest.
struct Unplug {
    static constexpr std::string_view name = "unplug";
    PciAddress address;
    std::string domain;
    std::string hostdev_xml;

    [[nodiscard]] StepReport report() const;
};

/// Turns NVIDIA's persistence mode off, since an unbind would hang while it is on.
struct PersistenceOff {
    static constexpr std::string_view name = "persistence-off";
    PciDevice gpu;

    [[nodiscard]] StepReport report() const;
};

/// Moves a device from its host driver to VFIO.
struct Bind {
    static constexpr std::string_view name = "bind";
    /// The device as it was observed, with the driver that an undo gives it back to.
    PciDevice device;

    [[nodiscard]] StepReport report() const;
};

/// Writes the boot rule that puts a device on VFIO whenever the host boots.
struct WriteBootRule {
    static constexpr std::string_view name = "write-boot-rule";
    PciDevice device;
    /// The device that an existing rule for the same address names. An undo restores that rule.
    std::optional<PciIdentity> replaced_rule = {};
    /// What depends on the rule, which decides what it means if the rule cannot be written.
    enum class NeededBy {
        /// The device is on VFIO for some reason that outlasts a reboot, as far as gpuvm knows. A failure is ignored.
        nothing,
        /// The device works until the next boot, and no guest has to start after it. A failure is a warning.
        later_boots,
        /// A domain would not start after a reboot. A failure is the error `not-persistent`.
        domain,
        /// Nothing else moves the device to VFIO. A failure is a `system-error`.
        next_boot,
    };
    NeededBy needed_by = NeededBy::later_boots;

    [[nodiscard]] StepReport report() const;
};

/// Installs the libvirt hook that checks the cards of a domain that binds on start.
struct InstallHook {
    static constexpr std::string_view name = "install-hook";

    [[nodiscard]] static StepReport report();
};

/// Writes the record from which the share service learns a share, or its new terms.
struct WriteShare {
    static constexpr std::string_view name = "write-share";
    sharing::ShareRecord record;
    /// The record that the domain has before. An undo restores it.
    std::optional<sharing::ShareRecord> replaced = {};
    /// True if the step is meant to take cards from a running guest.
    bool is_live = false;

    [[nodiscard]] StepReport report() const;
};

/// Makes systemd start the share service, now and at each boot.
struct EnableShareService {
    static constexpr std::string_view name = "enable-share-service";
    /// False if the service is running already, perhaps by hand.
    bool starts = true;

    [[nodiscard]] StepReport report() const;
};

/// Waits until the share service has made a share's file, and enforces its limit.
struct AwaitShare {
    static constexpr std::string_view name = "await-share";
    sharing::ShareRecord record;

    [[nodiscard]] StepReport report() const;
};

/// Edits the stored definition of a domain.
struct Define {
    static constexpr std::string_view name = "define";
    enum class Purpose { attach, detach };
    Purpose purpose = Purpose::attach;
    std::string domain;
    /// The functions that are added or removed. If there are none, the edit changes the spare ports or the share.
    std::vector<PciAddress> functions;
    Edit edit;
    /// The stored definition that the edit was planned for.
    std::string planned_on_xml;

    [[nodiscard]] StepReport report() const;
};

/// Removes a share's record, whereupon the share service ends its workers and removes its file.
struct RemoveShare {
    static constexpr std::string_view name = "remove-share";
    sharing::ShareRecord record;
    /// True if the step is meant to take the share from a running guest.
    bool is_live = false;

    [[nodiscard]] StepReport report() const;
};

struct RemoveBootRule {
    static constexpr std::string_view name = "remove-boot-rule";
    /// The device that the rule names. It may have left the host.
    PciIdentity rule;

    [[nodiscard]] StepReport report() const;
};

/// Gives a device back from VFIO to the host.
struct Release {
    static constexpr std::string_view name = "release";
    PciDevice device;
    /// The driver that should take the device.
    std::optional<std::string> host_driver;

    [[nodiscard]] StepReport report() const;
};

/// Turns NVIDIA's persistence mode on again for a GPU that is back on the host.
struct PersistenceOn {
    static constexpr std::string_view name = "persistence-on";
    PciDevice gpu;

    [[nodiscard]] StepReport report() const;
};

/// Puts a device into a running guest.
struct Plug {
    static constexpr std::string_view name = "plug";
    PciDevice device;
    std::string domain;
    std::string hostdev_xml;
    /// The card's other functions, which stay on VFIO and outside the guest.
    std::vector<PciAddress> left_outside = {};

    [[nodiscard]] StepReport report() const;
};

/// Starts a domain.
struct Start {
    static constexpr std::string_view name = "start";
    std::string domain;
    /// The functions that the command has attached.
    std::vector<PciAddress> functions = {};

    [[nodiscard]] StepReport report() const;
};

} // namespace step

/// The kinds are listed in the order in which a plan runs them. A kind's `name` is in the JSON output and in the
/// journal, so it never changes.
using Step = std::variant<step::Unplug, step::PersistenceOff, step::Bind, step::WriteBootRule, step::InstallHook,
                          step::WriteShare, step::EnableShareService, step::AwaitShare, step::Define, step::RemoveShare,
                          step::RemoveBootRule, step::Release, step::PersistenceOn, step::Plug, step::Start>;

[[nodiscard]] StepReport report_step(const Step& step);

/// Returns the `name` of every kind of step.
[[nodiscard]] std::vector<std::string_view> step_names();

} // namespace gpuvm
