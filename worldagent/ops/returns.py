"""Discounted returns. Time comes first."""

import torch
from torch import Tensor

from worldagent.types import Window


def n_step_return(window: Window, length: Tensor, bootstrap: Tensor, discount: Tensor) -> Tensor:
    """The first length[b] rewards, then bootstrap[b] unless they end in a terminal state."""
    result = bootstrap
    for t in reversed(range(len(window.reward))):
        backed_up = window.reward[t] + discount * window.continues[t] * result
        result = torch.where(t < length, backed_up, result)
    return result


def lambda_returns(
    reward: Tensor, continues: Tensor, next_value: Tensor, discount: Tensor, trace_decay: float
) -> Tensor:
    """G[t] = r[t] + discount c[t] ((1 - lambda) V[t + 1] + lambda G[t + 1]), all [T, B]."""
    returns = [next_value[-1]]
    for t in reversed(range(len(reward))):
        onward = (1 - trace_decay) * next_value[t] + trace_decay * returns[-1]
        returns.append(reward[t] + discount * continues[t] * onward)
    return torch.stack(returns[:0:-1])
