#include "service/memory_file.hpp"

#include "gpuvm/base/error.hpp"
#include "gpuvm/base/text.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

namespace gpuvm::service {
namespace {

using channel::chunk_bytes;
using channel::LifeMark;

std::atomic<unsigned> bus_errors = 0;

/// Puts a private page of zeros where a file has lost a page. `mend` then maps the file again.
void survive_bus_error(int number, siginfo_t* info, void* /*context*/) {
    const auto page_bytes = static_cast<std::size_t>(getpagesize());
    char* page = static_cast<char*>(info->si_addr) - reinterpret_cast<std::uintptr_t>(info->si_addr) % page_bytes;
    if (info->si_code != BUS_ADRERR ||
        mmap(page, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
        (void)std::signal(number, SIG_DFL);
    }
    ++bus_errors;
}

struct stat status_of(const Fd& file) {
    struct stat status {};
    require(fstat(file.get(), &status), "read the size of a share's file");
    return status;
}

void set_size(int fd, std::uint64_t bytes) {
    require(ftruncate(fd, static_cast<off_t>(bytes)), "set the size of a share's file");
}

void punch_out(int fd, std::uint64_t offset, std::uint64_t bytes) {
    require(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                      static_cast<off_t>(bytes)),
            "free the pages of a share's file");
}

/// Opens the file, and changes `bytes` to the file's present size if a guest could be using it with that size.
Fd open_memory_file(const Path& path, std::uint64_t& bytes) {
    Fd file = Fd::open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
    require(file.get(), "open " + path.string());
    const auto present = static_cast<std::uint64_t>(status_of(file).st_size);
    if (sharing::is_file_size(present)) {
        bytes = present;
    }
    set_size(file.get(), bytes);
    return file;
}

template <std::size_t Size>
void copy_text(std::array<char, Size>& target, std::string_view text) {
    target.fill('\0');
    text.copy(target.data(), Size - 1);
}

bool is_owned_by(const SeatSet& seats, std::uint8_t owner) {
    return owner >= 1 && owner <= seats.size() && seats[owner - 1U];
}

} // namespace

channel::Card header_form(const sharing::HostCard& card) {
    channel::Card form{};
    copy_text(form.name, card.name);
    copy_text(form.uuid, card.uuid);
    copy_text(form.address, card.address.str());
    copy_text(form.driver_version, card.driver_version);
    form.cuda_version = card.cuda_version;
    form.capability_major = card.capability_major;
    form.capability_minor = card.capability_minor;
    form.pci_id = card.pci_id;
    form.pci_subsystem_id = card.pci_subsystem_id;
    return form;
}

void prepare_memory_folder(const Path& folder) {
    struct sigaction action {};
    action.sa_sigaction = survive_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, nullptr);
    // Linux sends this signal when somebody opens a file on which the service has a lease.
    (void)std::signal(SIGIO, SIG_IGN);

    make_folder(folder, 0755);
    struct statx status {};
    require(statx(AT_FDCWD, folder.c_str(), 0, 0, &status), "look at " + folder.string());
    if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
        return;
    }
    // Each file's size bounds its guest. A smaller tmpfs would let one guest take the pages of another.
    const std::string options = "mode=0755,size=100%";
    try {
        mount_tmpfs(folder, options + ",huge=within_size");
    } catch (const Error&) { // The kernel has no transparent huge pages.
        mount_tmpfs(folder, options);
    }
}

MemoryFile::MemoryFile(Path path, std::uint64_t bytes, Reach reach)
    : path_(std::move(path)), bytes_(bytes), file_(open_memory_file(path_, bytes_)),
      mapping_(file_.get(), channel::window_offset, chunk_bytes), reach_(reach) {
    const bool is_new = status_of(file_).st_blocks == 0;
    for (std::size_t slot = 0; slot < channel::slot_count; ++slot) {
        end_seat(slot, {FarewellResult::devices_unavailable,
                        "the host's service for shared GPUs was restarted; start the program again"});
    }
    write_header();
    if (is_new) {
        empty_blocks_ = status_of(file_).st_blocks;
    }
}

void MemoryFile::publish(const std::vector<channel::Card>& cards, std::uint64_t limit_bytes) {
    static_assert(sharing::max_share_cards <= channel::max_cards);
    cards_ = cards;
    cards_.resize(std::min(cards.size(), channel::max_cards));
    limit_bytes_ = limit_bytes;
    write_header();
}

void MemoryFile::write_header() {
    channel::Header& shared = header();
    shared.version = channel::layout_version;
    shared.window_bytes = bytes_ - channel::window_offset;
    channel::magic.copy(shared.magic.data(), shared.magic.size());
    if (!limit_bytes_) {
        return;
    }
    std::ranges::copy(cards_, shared.cards.begin());
    shared.card_count = static_cast<std::uint32_t>(cards_.size());
    shared.is_streamed = reach_ == Reach::streamed ? 1 : 0;
    shared.limit_bytes = *limit_bytes_;
    if (!mark_ || shared.service_mark != mark_word_) {
        mark_.reset();
        shared.service_mark = 0;
        mark_ = LifeMark::take(shared.service_mark);
        mark_word_ = shared.service_mark;
    }
}

void MemoryFile::mend() {
    if (reset_bytes_) {
        return;
    }
    if (static_cast<std::uint64_t>(status_of(file_).st_size) != bytes_) {
        set_size(fd(), bytes_);
    }
    if (const unsigned count = bus_errors; std::exchange(seen_bus_errors_, count) != count) {
        mapping_.renew();
    }
    write_header();
}

void MemoryFile::end_seat(std::size_t slot, const Farewell& farewell) const {
    channel::Seat& seat = header().seats.at(slot);
    if (LifeMark::state_of(seat.client_mark) == LifeMark::State::alive && seat.state != channel::SeatState::ended) {
        std::ranges::fill(seat.used_bytes, 0);
        seat.farewell_result = static_cast<std::int32_t>(farewell.result);
        copy_text(seat.farewell, printable(farewell.text));
        seat.state = channel::SeatState::ended;
    }
}

bool MemoryFile::is_used() const {
    return status_of(file_).st_blocks != empty_blocks_ ||
           std::ranges::any_of(header().seats, [](const channel::Seat& seat) { return seat.client_mark != 0; });
}

// Linux grants a write lease only to the sole open file description, which the workers share with the service.
SeatSet MemoryFile::seats_of_other_boots(const channel::Seat& seat) const {
    SeatSet found;
    for (std::size_t slot = 0; slot < found.size(); ++slot) {
        const channel::Seat& other = header().seats.at(slot);
        found[slot] = other.state != channel::SeatState::free && other.boot_id != seat.boot_id;
    }
    return found;
}

bool MemoryFile::is_abandoned() const {
    return fcntl(fd(), F_SETLEASE, F_WRLCK) == 0 && fcntl(fd(), F_SETLEASE, F_UNLCK) == 0;
}

void MemoryFile::begin_clearing(SeatSet seats) {
    struct Range {
        std::uint64_t offset;
        std::uint64_t bytes;
    };
    std::vector<Range> ranges;
    for (std::size_t slot = 0; slot < seats.size(); ++slot) {
        if (seats[slot]) {
            ranges.push_back({channel::slot_offset(slot), channel::slot_bytes});
        }
    }
    const std::size_t chunks = (bytes_ - channel::window_offset) / chunk_bytes;
    for (std::size_t chunk = channel::first_pinned_chunk; chunk < chunks; ++chunk) {
        if (!is_owned_by(seats, header().chunk_owners.at(chunk))) {
            continue;
        }
        if (ranges.back().offset + ranges.back().bytes == chunk * chunk_bytes) {
            ranges.back().bytes += chunk_bytes;
        } else {
            ranges.push_back({chunk * chunk_bytes, chunk_bytes});
        }
    }
    clearing_ = std::async(std::launch::async, [file = fd(), ranges] {
        for (const Range& range : ranges) {
            punch_out(file, channel::window_offset + range.offset, range.bytes);
        }
    });
    clearing_seats_ = seats;
}

void MemoryFile::begin_reset(std::uint64_t bytes) {
    if (fcntl(fd(), F_SETLEASE, F_WRLCK) != 0) {
        return;
    }
    try {
        // The header stays, since the service's mark is in it.
        clearing_ = std::async(std::launch::async, [file = fd(), bytes] {
            constexpr std::uint64_t header_end = channel::window_offset + chunk_bytes;
            set_size(file, bytes);
            punch_out(file, 0, channel::window_offset);
            punch_out(file, header_end, bytes - header_end);
        });
    } catch (const std::system_error&) {
        fcntl(fd(), F_SETLEASE, F_UNLCK);
        throw;
    }
    clearing_seats_.set();
    reset_bytes_ = bytes;
}

SeatSet MemoryFile::finish_clearing() {
    if (!is_clearing() || clearing_.wait_for(Duration(0)) != std::future_status::ready) {
        return {};
    }
    const auto reset_bytes = std::exchange(reset_bytes_, std::nullopt);
    if (!reset_bytes) {
        clearing_.get();
        clear_seats(clearing_seats_);
        return clearing_seats_;
    }
    const auto unlock = [](const Fd* file) { fcntl(file->get(), F_SETLEASE, F_UNLCK); };
    const std::unique_ptr<const Fd, decltype(unlock)> lease(&file_, unlock);
    clearing_.get();
    bytes_ = *reset_bytes;
    for (std::size_t chunk = 0; chunk < (bytes_ - channel::window_offset) / chunk_bytes; ++chunk) {
        header().chunk_owners.at(chunk) = 0;
    }
    clear_seats(clearing_seats_);
    std::ranges::fill(header().used_bytes, 0);
    write_header();
    empty_blocks_ = status_of(file_).st_blocks;
    return clearing_seats_;
}

void MemoryFile::clear_seats(SeatSet seats) const {
    channel::Header& shared = header();
    for (std::size_t chunk = 0; chunk < (bytes_ - channel::window_offset) / chunk_bytes; ++chunk) {
        if (is_owned_by(seats, shared.chunk_owners.at(chunk))) {
            shared.chunk_owners.at(chunk) = 0;
        }
    }
    for (std::size_t slot = 0; slot < seats.size(); ++slot) {
        if (seats[slot]) {
            // The mark is the seat's first member, and another process may take the seat as soon as the mark is 0.
            channel::Seat& seat = shared.seats.at(slot);
            static_assert(offsetof(channel::Seat, client_mark) == 0);
            std::memset(reinterpret_cast<char*>(&seat) + sizeof seat.client_mark, 0,
                        sizeof seat - sizeof seat.client_mark);
            seat.client_mark = 0;
        }
    }
}

} // namespace gpuvm::service
