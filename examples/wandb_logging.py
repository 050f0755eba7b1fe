"""Log a run to Weights & Biases: pip install wandb, then run this file.

Nothing leaves the machine until you run `wandb sync`, or leave out the offline mode.
"""

import wandb

import worldagent


def train(config: worldagent.Config) -> None:
    with wandb.init(project="worldagent", config=config.model_dump(), mode="offline") as log:
        log.define_metric("*", step_metric="env_steps")
        worldagent.train(config, callback=log.log)


if __name__ == "__main__":
    train(worldagent.Config(env="Pendulum-v1", observation="state", steps=8000))
