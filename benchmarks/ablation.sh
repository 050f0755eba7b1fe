#!/bin/sh
# What the world model contributes at 100k steps. Further arguments go to the sweep.
set -eu
cd "$(dirname "$0")/.."

for file in configs/model_free.yaml configs/ablation/*.yaml; do
    set -- --variant "$(basename "$file" .yaml)=$file" "$@"
done
worldagent sweep --tasks cartpole-swingup cheetah-run walker-walk --seeds 0 1 2 --steps 100000 \
    --eval.every 100000 --eval.episodes 50 --eval.video false --logdir logs/ablation "$@"
worldagent report logs/ablation --out logs/ablation.html --reference benchmarks/published.csv
