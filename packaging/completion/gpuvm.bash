# shellcheck shell=bash
# Where gpuvm has nothing to offer, bash completes a file's name.

_gpuvm() {
    # bash's own words break at the colons of an address or a URI.
    local line=${COMP_LINE:0:COMP_POINT} words word kept=
    read -r -a words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=('')
    [[ ${words[-1]} != *:* || $COMP_WORDBREAKS != *:* ]] || kept=${words[-1]%:*}:
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$(printf %q "${word#"$kept"}")")
    done < <("$1" complete -- "${words[@]:1}" 2>/dev/null)
}

complete -o default -F _gpuvm gpuvm
