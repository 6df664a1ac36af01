#!/bin/sh
# A CI job that releases a checkpoint, and withdraws it unless it serves: examples/ci.sh DIRECTORY
# It needs the deployment's settings in the environment. Its exit code is that of the failed step.
set -u
directory=${1:?Give a checkpoint directory}

# Print one key of the JSON object on standard input, or nothing if it is null.
get_key() { python3 -c 'import json, sys; print(json.load(sys.stdin).get(sys.argv[1]) or "")' "$1"; }

status=$(slugline status --json) || exit
previous=$(printf %s "$status" | get_key wanted)

result=$(slugline promote "$directory" --wait --timeout "${TIMEOUT_SECONDS:-300}" --json --reason CI)
exit_code=$?
version=$(printf %s "$result" | get_key version)
generation=$(printf %s "$result" | get_key generation)

if [ "$exit_code" = 0 ]; then
    slugline status --check >&2
    exit_code=$?
fi

if [ "$exit_code" = 0 ]; then
    echo "$version is live."
elif [ "$exit_code" = 3 ]; then
    echo "The gate refused $version."
elif [ -n "$generation" ] && [ -n "$previous" ]; then
    # The version was released. Withdraw it, unless someone has released another since.
    if [ "$(slugline status --json | get_key wanted)" = "$version" ]; then
        slugline rollback --to "$previous" --reason "CI: $version did not serve" >&2 &&
            echo "Rolled back to $previous."
    fi
fi
exit "$exit_code"
