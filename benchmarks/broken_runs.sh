#!/bin/sh
# Breaks five runs, each in its own way, and prints what each says of itself.
set -eu
logs=${1:-logs/broken}

run() {
    name=$1
    shift
    worldagent train "$@" --threads 1 --eval.video false --logdir "$logs/$name" 2>&1 |
        grep -E '^[A-Z][a-z]+( [a-z]+)+: ' | sed "s/^/$name: /"
}

run short --domain cheetah --task run --steps 2000
run unpaid --env MountainCar-v0 --observation state --steps 10000
run blind --domain cheetah --task run --steps 50000 --encoder.club-weight 1
run reckless --domain cheetah --task run --observation state --steps 40000 \
    --training.optimiser adam --training.learning-rate 0.3 --sac.target-entropy -10
worldagent collect "$logs/blind" --policy random --episodes 4 --out "$logs/few" >/dev/null
run unbridled --data "$logs/few" --domain cheetah --task run --steps 2000 --offline.penalty 0 \
    --offline.cloning-weight 0
