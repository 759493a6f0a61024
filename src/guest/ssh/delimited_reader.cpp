#include "gpuvm/guest/ssh/delimited_reader.hpp"

#include "gpuvm/base/text.hpp"
#include "gpuvm/guest/probe_session.hpp"

namespace gpuvm {

void DelimitedReader::feed(std::string& arrived) {
    constexpr std::size_t ending_digits = 3;
    pending_ += ending_ ? "" : arrived;
    arrived.clear();
    if (!has_begun_) {
        const std::size_t begin = pending_.find(mark_ + '<');
        if (begin == std::string::npos) {
            pending_.erase(0, pending_.size() - std::min(pending_.size(), mark_.size()));
            return;
        }
        pending_.erase(0, begin + mark_.size() + 1);
        has_begun_ = true;
    }
    const std::string end_mark = mark_ + '>';
    std::size_t end = pending_.find(end_mark);
    if (end == std::string::npos) {
        // Only what may be the start of the mark is held back, and its first byte is rare.
        const std::size_t last = pending_.rfind(mark_.front());
        end = last != std::string::npos && end_mark.starts_with(std::string_view(pending_).substr(last))
                  ? last
                  : pending_.size();
    }
    text_.append(pending_, 0, end);
    pending_.erase(0, end);
    if (pending_.size() >= end_mark.size() + ending_digits) {
        ending_ = parse_number<std::uint8_t>(pending_.substr(end_mark.size(), ending_digits)).value_or(ssh_failed);
        pending_.clear();
    }
}

} // namespace gpuvm
