#pragma once

#include "gpuvm/base/duration.hpp"
#include "gpuvm/base/file.hpp"
#include "gpuvm/protocol/report.hpp"

#include <sys/types.h>

#include <functional>

namespace gpuvm::probe {

/// A forked process that may load the driver, and so may hang or crash. It dies with its parent.
class Worker {
public:
    using Emit = std::function<void(const protocol::Record&)>;

    /// Each record that `job` emits must follow the last within `patience`.
    Worker(const std::function<void(const Emit&)>& job, Duration patience);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    ~Worker();

    [[nodiscard]] int fd() const { return records_.get(); }

    struct News {
        std::vector<protocol::Record> records;
        /// Nothing more will come.
        bool ended = false;
        /// It ended by a crash or at the deadline.
        std::optional<protocol::Fault> fault;
    };

    /// What has happened since the last call. Does not wait for a record.
    [[nodiscard]] News news();

private:
    /// The wait status, if the process ends within `limit`.
    std::optional<int> wait_for_exit(Duration limit);

    Duration patience_;
    Clock::time_point deadline_;
    pid_t pid_ = -1;
    Fd records_;
    std::string partial_;
};

} // namespace gpuvm::probe
