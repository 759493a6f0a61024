#include "gpuvm/launch/launch.hpp"

#include "gpuvm/base/commands.hpp"
#include "gpuvm/base/log.hpp"
#include "gpuvm/base/process/watchdog.hpp"
#include "gpuvm/base/ranges.hpp"
#include "gpuvm/base/text.hpp"
#include "gpuvm/engine/loans.hpp"
#include "gpuvm/engine/mounts/mount_check.hpp"
#include "gpuvm/engine/power.hpp"
#include "gpuvm/engine/share.hpp"
#include "gpuvm/plan/checks/findings.hpp"
#include "gpuvm/plan/guest_size.hpp"
#include "gpuvm/plan/select/choice.hpp"
#include "gpuvm/prepare/prepare.hpp"
#include "launch/draft_image.hpp"
#include "launch/guest_gpus.hpp"
#include "launch/prepared_image.hpp"

#include <unistd.h>

#include <algorithm>

namespace gpuvm {
namespace {

/// Returns the user ID that lets the guest's account own the caller's files in a mounted folder.
std::optional<std::uint32_t> uid_for_mounts() {
    constexpr uid_t first_ordinary_uid = 1000;
    const auto caller = sudo_caller();
    const uid_t uid = caller ? caller->uid : getuid();
    return uid >= first_ordinary_uid ? std::optional(uid) : std::nullopt;
}

/// Takes one `launch` through its steps.
class Launch {
public:
    explicit Launch(const LaunchRequest& request) : request_(request), factory_(request.options) {}

    LaunchReport run() {
        report_.findings = factory_.run([&] {
            if (const auto guest = find_same_guest()) {
                repeat(*guest);
            } else {
                make_guest();
            }
        });
        return std::move(report_);
    }

private:
    [[nodiscard]] const NewGuestOptions& options() const { return factory_.options(); }

    /// Returns the guest if the same request has made it already. Throws `name-taken` for any other domain of that
    /// name.
    [[nodiscard]] std::optional<virt::Domain> find_same_guest() const {
        std::vector<virt::Domain> domains = factory_.connection().domains();
        const auto found = std::ranges::find(domains, request_.name, &virt::Domain::name);
        if (found == domains.end()) {
            return std::nullopt;
        }
        const auto mark = read_launch_mark(Definition(found->stored_xml_without_secrets()));
        const std::string message = fmt::format("there is a domain '{}' already", request_.name);
        if (!mark) {
            throw Error(codes::name_taken, message, "gpuvm has not launched it", "choose another name");
        }
        if (!mark->is_finished) {
            const auto id = JobId::parse(mark->uuid);
            if (id && is_work_in_progress(options().images.state_dir, *id)) {
                throw Error({codes::name_taken, message, "another command is launching or deleting it",
                             "wait for that command to end, or choose another name"},
                            Exit::busy);
            }
            if (report_.dry_run) { // A real run would have removed this guest of a killed command.
                return std::nullopt;
            }
        }
        if (!mark->is_finished || mark->request != request_.checksum) {
            throw Error(codes::name_taken, message,
                        mark->is_finished && !mark->request.empty() ? "it was launched with other options"
                                                                    : "its launch has failed",
                        "choose another name, or remove that guest with its disk; to remove it, run: " +
                            gpuvm_command({"delete", request_.name}));
        }
        return std::move(*found);
    }

    /// Makes the promise of `launch` true again for a guest that exists: it runs, and its cards have passed.
    void repeat(const virt::Domain& guest) {
        const Definition definition(guest.stored_xml_without_secrets());
        report_.image = read_launch_mark(definition).value().image;
        report_.size = read_guest_size(definition);
        report_.host = factory_.observe_host().host;
        report_.gpus = gpus_of_guest(report_.host, definition);
        report_.share = read_share(definition);
        if (!guest.is_running()) {
            report_.steps.push_back(fmt::format("start domain '{}'", guest.name()));
            report_.changed = true;
            factory_.note(start_guest(options().change, guest.uuid()).findings);
        }
        if (report_.dry_run) {
            return;
        }
        if ((request_.gpus || request_.share) && options().criteria) {
            verify(guest);
        }
        if (const auto addresses = find_addresses(guest); !addresses.empty()) {
            report_.address = addresses.front().host;
        }
    }

    void make_guest() {
        report_.changed = true;
        std::optional<HeldImage> image = factory_.images().find(options().image);
        const GuestMachine machine = factory_.machine_for(image ? &image->version : nullptr);
        if (image) {
            (void)factory_.disk_bytes_for(image->version, 0);
        }
        refuse_on_errors(check_mounts(factory_.connection(), request_.mounts));
        lease_cards();
        const World world = factory_.observe_host();
        const GuestSize usual = default_guest_size(world, report_.gpus);
        report_.size = {request_.cpus.value_or(usual.cpus), request_.memory_bytes.value_or(usual.memory_bytes)};
        report_.host = world.host;
        // `attach` checks the memory too, but only after the download and the driver's installation.
        Findings shortage = request_.gpus ? check_guest_size(world, request_.name, machine, report_.size) : Findings();
        apply_force(shortage, options().change.forced);
        refuse_on_errors(shortage);
        const std::optional<DriverRequirements> driver = needed_driver();
        if (request_.share) {
            check_share(machine);
        }
        if (!image) {
            report_.steps.push_back("pull " + options().image);
        }
        if (report_.dry_run) {
            describe_dry_run(image, driver);
            return;
        }

        // The command may have waited long for its cards, so it takes the version that is current now.
        const HeldImage base = factory_.images().obtain(options().image, options().checksum);
        (void)factory_.disk_bytes_for(base.version, 0);
        std::optional<HeldImage> prepared;
        Fd preparation_lock;
        if (driver && !has_driver(base.version, *driver) && !(prepared = find_prepared(base.version, *driver))) {
            preparation_lock = lock_preparation(options().images.state_dir, base.version);
            prepared = find_prepared(base.version, *driver);
            if (!prepared) {
                launch_on_new_image(base, *driver);
                return;
            }
            preparation_lock.close();
        }
        const HeldImage& ready = prepared ? *prepared : base;
        report_.image = ready.version.reference();
        NewGuest& guest = boot_and_verify(base.version, ready.version, ready.chain);
        check_stop();
        guest.finish(report_.image);
    }

    void launch_on_new_image(const HeldImage& base, const DriverRequirements& driver) {
        const ImageRecipe recipe{
            .name = prepared_name(base.version),
            .origin = ImageOrigin::prepared,
            .driver = driver,
            .disk_bytes = std::max(base.version.capacity,
                                   std::min(prepared_disk_bytes, options().disk_bytes.value_or(prepared_disk_bytes)))};
        const DraftImage& draft = build_draft(factory_, base, recipe, report_.steps);
        NewGuest& guest = boot_and_verify(base.version, draft.version, draft.chain);
        report_.image = factory_.commit_draft(report_.verdict.has_value()).reference();
        report_.steps.push_back(fmt::format("keep the image with the driver as {}", report_.image));
        guest.finish(report_.image);
    }

    void lease_cards() {
        if (request_.gpus) {
            const ChangeReport leased = factory_.lease_cards(request_.name, *request_.gpus, request_.named);
            report_.gpus = leased.gpus;
            report_.reasons = leased.reasons;
            factory_.note(report_.dry_run ? leased.findings : Findings());
        }
    }

    /// Refuses a share that the guest could not get, before the download. It reserves nothing.
    void check_share(const GuestMachine& machine) {
        const Definition guest = make_guest_definition(request_.name, machine, report_.size, {{"", "qcow2"}});
        guest.root().ensure("uuid").set_text(JobId::random().uuid());
        ChangeOptions at_once = options().change;
        at_once.wait = {};
        try {
            const ChangeReport preview = preview_share(at_once, guest.str(), *request_.share);
            if (report_.dry_run) {
                take_share(preview);
            }
        } catch (const Error& error) {
            if (report_.dry_run || error.exit() != Exit::busy || options().change.wait == Duration()) {
                throw;
            }
        }
    }

    void take_share(const ChangeReport& shared) {
        report_.share = shared.share;
        report_.gpus = shared.share.value().local_gpus();
        report_.reasons = shared.reasons;
        factory_.note(shared.findings);
    }

    /// The libraries are few and small, so each guest gets them by itself, and no prepared image can be out of date.
    void install_share_software(const NewGuest& guest) {
        log::phase("installing the CUDA libraries for the share");
        const DriverRequirements needs = share_requirements(report_.host, report_.share.value(), {});
        factory_.note(install_software(guest.domain(), needs, {}, options().login, true).findings);
    }

    [[nodiscard]] Selectors cards() const {
        Selectors selectors = request_.named;
        selectors.gpus.assign(report_.gpus.begin(), report_.gpus.end());
        return selectors;
    }

    /// Returns nothing if the guest gets no NVIDIA card.
    [[nodiscard]] std::optional<DriverRequirements> needed_driver() const {
        const std::vector<PciIdentity> devices = selected_devices(report_.host, cards());
        return std::ranges::any_of(devices, &PciIdentity::is_nvidia_gpu)
                   ? std::optional(driver_requirements(devices, {}))
                   : std::nullopt;
    }

    [[nodiscard]] std::optional<HeldImage> find_prepared(const ImageVersion& base,
                                                         const DriverRequirements& driver) const {
        return find_prepared_image(factory_.images(), base, driver, options().disk_bytes);
    }

    void describe_dry_run(const std::optional<HeldImage>& image, const std::optional<DriverRequirements>& driver) {
        report_.image = image ? image->version.reference() : options().image;
        if (driver && !(image && has_driver(image->version, *driver))) {
            if (const auto prepared = image ? find_prepared(image->version, *driver) : std::nullopt) {
                report_.image = prepared->version.reference();
            } else {
                report_.steps.emplace_back("install NVIDIA's driver in a copy of the image, and keep that copy");
            }
        }
        add_guest_steps();
    }

    void add_guest_steps() {
        report_.steps.push_back(fmt::format("make domain '{}', with {} CPUs and {} of memory", request_.name,
                                            report_.size.cpus, format_bytes(report_.size.memory_bytes)));
        if (report_.share) {
            report_.steps.push_back(fmt::format("give the domain {}, and start it", describe_share(*report_.share)));
            report_.steps.emplace_back("install the CUDA libraries for the share");
        } else {
            report_.steps.push_back(report_.gpus.empty()
                                        ? "start the domain"
                                        : fmt::format("attach {}, and start the domain", join(report_.gpus)));
        }
        if ((report_.share || !report_.gpus.empty()) && options().criteria) {
            report_.steps.emplace_back("verify the GPUs");
        }
    }

    /// The firmware follows the image that the user has named, and not the launch that once prepared a copy of it.
    NewGuest& boot_and_verify(const ImageVersion& named, const ImageVersion& image, const ImageChain& chain) {
        if (find_same_guest()) {
            throw Error({codes::name_taken, fmt::format("there is a domain '{}' already", request_.name),
                         "another command has launched it meanwhile", "repeat the command"},
                        Exit::busy);
        }
        log::phase("booting '{}'{}", request_.name, report_.gpus.empty() ? "" : " with " + join(report_.gpus));
        NewGuest& guest =
            factory_.make_guest({.name = request_.name,
                                 .image = image.name,
                                 .backing = chain,
                                 .machine = factory_.machine_for(&named),
                                 .size = report_.size,
                                 .disk_bytes = factory_.disk_bytes_for(image, launched_disk_bytes),
                                 .first_boot = {.user = request_.user,
                                                .uid = request_.mounts.empty() ? std::nullopt : uid_for_mounts(),
                                                .may_use_docker = image.docker,
                                                .authorized_keys = request_.ssh_keys,
                                                .cloud_init = options().cloud_init},
                                 .mounts = request_.mounts,
                                 .request = request_.checksum});
        start(guest);
        finish_first_boot(factory_, guest, report_.host, options().cloud_init || !request_.mounts.empty());
        report_.address = guest.address().value().host;
        if (request_.share) {
            install_share_software(guest);
        }
        if ((report_.share || !report_.gpus.empty()) && options().criteria) {
            verify(guest.domain());
        }
        add_guest_steps();
        return guest;
    }

    void start(NewGuest& guest) {
        if (request_.share) {
            ShareOptions share = *request_.share;
            share.start = true;
            take_share(share_gpu(options().change, guest.record().id.uuid(), share));
            return;
        }
        if (!request_.gpus) {
            guest.start();
            return;
        }
        AttachOptions attach{.guest = request_.layout,
                             .must_survive_reboot = !has(options().change.forced, codes::not_persistent)};
        attach.guest.layout_options.p2p |= wants_cliques(*request_.gpus, select(report_.host, cards()));
        const ChangeReport attached = factory_.start_with_cards(guest, cards(), attach);
        report_.host = attached.host;
        report_.reasons.insert(report_.reasons.end(), attached.reasons.begin(), attached.reasons.end());
    }

    void verify(const virt::Domain& guest) {
        report_.verdict = factory_.verify(guest, report_.host);
        factory_.note(report_.verdict->findings());
    }

    const LaunchRequest& request_;
    GuestFactory factory_;
    LaunchReport report_{.dry_run = request_.options.change.dry_run, .domain = request_.name, .user = request_.user};
};

} // namespace

LaunchReport launch(const LaunchRequest& request) {
    try {
        return Launch(request).run();
    } catch (const Error& error) {
        if (!request.share || !request.share->from) {
            throw;
        }
        // The guest that failed has been removed by now, and the other host may still hold its share.
        Findings findings = error.all_findings();
        append(findings, settle_loans(request.options.change).findings);
        throw Error(error.finding(), error.exit(), findings);
    }
}

} // namespace gpuvm
