#!/bin/sh
# Install Slugline from the checkout into a new virtual environment. It requires uv.
# Usage: deploy/install.sh DIRECTORY cpu|cuda|serving [EXTRAS]
set -eu
directory=$1
variant=$2
extras=${3-s3,msk}

install_packages() {
    uv pip install --python "$directory" --compile-bytecode --constraints constraints.txt "$@"
}

uv venv "$directory"
case $variant in
    cpu) install_packages --torch-backend cpu ".[$extras]" ;;
    cuda) install_packages ".[$extras]" ;;
    serving)
        set -- --group serving
        for extra in s3 msk; do
            case ,$extras, in *,$extra,*) set -- "$@" --group "serving-$extra" ;; esac
        done
        install_packages "$@"
        install_packages --no-deps .
        ;;
    *) echo "The variant must be cpu, cuda or serving; got '$variant'." >&2; exit 2 ;;
esac
