#compdef gpuvm
# Completion for zsh. `gpuvm complete` prints the candidates. If it prints none, zsh completes file names.

local -a found
found=(${(f)"$($words[1] complete -- "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
if (($#found)); then
    compadd -a found
else
    _files
fi
