#!/usr/bin/env bash
# Trains the models of today's English into this folder. README.md here describes the text.
set -euo pipefail
modern=${1:?usage: train-modern.sh MODERN}
models=$(dirname "$0")
text=$(mktemp -d)
trap 'rm -r "$text"' EXIT

python "$models/../scripts/modern_text.py" "$modern" "$text"

rescore train ngram "$text/all.txt" --normalize --order 4 --prune 2,3,6,8 -o "$models/modern.bin"

rescore train rnn "$text/network.txt" --valid "$text/valid.txt" --normalize \
    --epochs 1 --dropout 0.02 --min-count 5 --half -o "$models/modern.rnn"
