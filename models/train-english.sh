#!/usr/bin/env bash
# Trains the bundled pair into this folder. README.md here describes the text.
set -euo pipefail
books=${1:?usage: train-english.sh BOOKS}
models=$(dirname "$0")

# The recorded samples read from Sense and Sensibility, so passages with its family are left out.
rescore train ngram "$books"/part[123]-*.txt.gz \
    <(xzcat "$books"/part4-*.txt.xz | awk -v RS= -v ORS='\n\n' '!/DASHWOOD/') \
    --order 4 --prune 3,10,14 -o "$models/english.bin"

rescore train rnn "$books"/part[123]-*.txt.gz --valid "$books/valid.txt.gz" \
    --half -o "$models/english.rnn"
