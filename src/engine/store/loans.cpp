#include "engine/store/loans.hpp"

#include "gpuvm/engine/store/record_file.hpp"
#include "gpuvm/sharing/share_record.hpp"

#include <fcntl.h>

namespace gpuvm {

void json_fields(JsonFields& fields, Loan& loan) {
    fields.required("domain", loan.domain);
    fields.required("from", loan.from);
    fields.required("borrower", loan.borrower);
    fields.required("terms", loan.terms);
}

namespace {

constexpr RecordFormat loan_format{"loan-", 1, "then end the share on the host that has its cards, with gpuvm detach"};

} // namespace

Path loan_path(const Path& state_dir, const std::string& uuid) {
    return record_path(state_dir, loan_format, uuid);
}

std::vector<std::string> domains_with_loans(const Path& state_dir) {
    std::vector<std::string> uuids;
    for (const Path& path : record_paths(state_dir, loan_format)) {
        if (std::string uuid = path.stem().string().substr(std::string_view(loan_format.name).size());
            sharing::is_domain_uuid(uuid)) {
            uuids.push_back(std::move(uuid));
        }
    }
    return uuids;
}

std::optional<Loan> load_loan(const Path& state_dir, const std::string& uuid) {
    std::optional<Loan> loan = load_record(loan_path(state_dir, uuid), loan_format, value_as<Loan>);
    if (loan) {
        loan->uuid = uuid;
    }
    return loan;
}

void store_loan(const Path& state_dir, const Loan& loan) {
    store_record(loan_path(state_dir, loan.uuid), loan_format, to_json_value(loan));
}

Fd try_lock_loan(const Path& state_dir, const std::string& uuid) {
    make_state_folder(state_dir);
    const Path path = state_dir / "loans.lock";
    Fd file = Fd::open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
    // Each loan has one byte of the file, so the file stays empty, and never has to be removed.
    struct flock byte {};
    byte.l_type = F_WRLCK;
    byte.l_start = static_cast<off_t>(std::hash<std::string>()(uuid) >> 2U);
    byte.l_len = 1;
    if (file && fcntl(file.get(), F_OFD_SETLK, &byte) == 0) {
        return file;
    }
    if (!file || (errno != EAGAIN && errno != EACCES)) {
        throw errno_error("lock " + path.string());
    }
    return {};
}

} // namespace gpuvm
