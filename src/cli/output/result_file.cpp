#include "cli/output/result_file.hpp"

#include "cli/output/result.hpp"
#include "gpuvm/base/commands.hpp"
#include "gpuvm/guest/transfer/pending_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpuvm::cli {

std::string unfinished_job_json() {
    JobReport unfinished;
    unfinished.fail({codes::interrupted, "gpuvm run did not finish", "it was killed, or is still running",
                     "when the job has ended, remove what it left behind; run: " + gpuvm_command({"recover"})},
                    Phase::setup);
    return to_json_text(unfinished);
}

bool is_stream(const Path& path) {
    std::error_code error;
    return is_present(path) && !std::filesystem::is_regular_file(path, error) &&
           !std::filesystem::is_directory(path, error);
}

void write_result_file(const Path& path, const std::string& text) {
    try {
        if (!is_stream(path)) {
            TempFileNames names;
            PendingFile pending(names, std::filesystem::weakly_canonical(std::filesystem::absolute(path)), DEFFILEMODE);
            pending.write(0, text);
            pending.commit();
        } else if (const Fd stream = Fd::open(path, O_WRONLY); !stream || !write_all(stream.get(), text)) {
            throw errno_error("write " + path.string());
        }
    } catch (const std::exception& exception) {
        throw Error(codes::unwritable_file, "could not write " + path.string(), to_error(exception).finding().cause,
                    "name a file in a folder that exists and that you have permission to write to");
    }
}

} // namespace gpuvm::cli
