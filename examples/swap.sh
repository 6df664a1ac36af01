#!/bin/sh
# Swap the running workers to a checkpoint, then back: examples/swap.sh DIRECTORY
set -eu

version=$(slugline publish "${1:?Give a checkpoint directory}")

# If promote refuses the model, the script ends here and the old one keeps serving.
slugline promote "$version" --wait
slugline status

slugline rollback --wait
slugline status
