#include "gpuvm/guest/ssh/delimited_reader.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/guest/probe_session.hpp"

namespace gpuvm {

void DelimitedReader::feed(std::string& arrived) {
    constexpr std::size_t status_digits = 3;
    pending_ += status_ ? "" : arrived;
    arrived.clear();
    if (!has_started_) {
        const std::size_t begin = pending_.find(delimiter_ + '<');
        if (begin == std::string::npos) {
            pending_.erase(0, pending_.size() - std::min(pending_.size(), delimiter_.size()));
            return;
        }
        pending_.erase(0, begin + delimiter_.size() + 1);
        has_started_ = true;
    }
    const std::string end_delimiter = delimiter_ + '>';
    std::size_t end = pending_.find(end_delimiter);
    if (end == std::string::npos) {
        // Only bytes that may be the start of the closing delimiter are held back. Its first byte is rare in output.
        const std::size_t last = pending_.rfind(delimiter_.front());
        end = last != std::string::npos && end_delimiter.starts_with(std::string_view(pending_).substr(last))
                  ? last
                  : pending_.size();
    }
    text_.append(pending_, 0, end);
    pending_.erase(0, end);
    if (pending_.size() >= end_delimiter.size() + status_digits) {
        status_ = parse_number<std::uint8_t>(pending_.substr(end_delimiter.size(), status_digits)).value_or(ssh_failed);
        pending_.clear();
    }
}

} // namespace gpuvm
