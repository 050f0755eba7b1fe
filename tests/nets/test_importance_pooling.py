import torch

from worldagent.nets.other_encoders import ImportancePooling


def pooled(gain):
    pooling, maps = ImportancePooling(1), torch.zeros(1, 1, 4, 4)
    maps[..., 2, 2] = 9
    with torch.no_grad():
        pooling.logits.weight.fill_(gain)
        pooling.logits.bias.fill_(-4.5 * gain)
        return pooling(maps)[0, 0]


def test_equal_importance_gives_the_mean_and_a_high_one_keeps_its_position():
    torch.testing.assert_close(pooled(0), torch.tensor([[0.0, 0], [0, 1]]))
    torch.testing.assert_close(pooled(1e6), torch.tensor([[0.0, 0], [0, 9]]), atol=1e-3, rtol=0)
