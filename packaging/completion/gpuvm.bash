# shellcheck shell=bash
# Completion for bash. `gpuvm complete` prints the candidates. If it prints none, bash completes file names.

_gpuvm() {
    # bash splits words at the colons of an address or a URI. So the line is split again here, and the part of the last
    # word up to its last colon is removed from each candidate.
    local line=${COMP_LINE:0:COMP_POINT} words word colon_prefix=
    read -r -a words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=('')
    [[ ${words[-1]} != *:* || $COMP_WORDBREAKS != *:* ]] || colon_prefix=${words[-1]%:*}:
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$(printf %q "${word#"$colon_prefix"}")")
    done < <("$1" complete -- "${words[@]:1}" 2>/dev/null)
}

complete -o default -F _gpuvm gpuvm
