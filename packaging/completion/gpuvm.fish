# Completion for fish. `gpuvm complete` prints the candidates. If it prints none, fish completes file names.
function __gpuvm_complete
    set -l before (commandline --cut-at-cursor --current-process --tokenize)
    set -l word (commandline --cut-at-cursor --current-token)
    set -l found ($before[1] complete -- $before[2..] "$word" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$word"
    end
end

complete --command gpuvm --no-files --arguments '(__gpuvm_complete)'
