"""Tune two settings, and stop poor trials early: pip install optuna, then run this file."""

from typing import Any

import optuna

import worldagent


def objective(trial: optuna.Trial) -> float:
    settings = {
        "env": "Pendulum-v1",
        "observation": "state",
        "steps": 8000,
        "training": {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)},
        "sac": {"discount": trial.suggest_float("discount", 0.9, 0.99)},
        "eval": {"every": 2000, "video": False},
    }

    def goes_on(row: dict[str, Any]) -> bool:
        if "eval/return" not in row:
            return True
        trial.report(row["eval/return"], row["env_steps"])
        return not trial.should_prune()

    run = worldagent.train(worldagent.Config.model_validate(settings), callback=goes_on)
    if trial.should_prune():
        raise optuna.TrialPruned
    return float(worldagent.metrics(run)["eval/return"].dropna().iloc[-1])


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=10)
    print(study.best_params)
