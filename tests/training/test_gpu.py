"""What a GPU run does differently, as far as a CPU can act it out."""

import contextlib
import os
import runpy
import weakref
from types import SimpleNamespace

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, rows, same_weights, tiny
from toys import Dot

import worldagent
from worldagent import build
from worldagent.envs import gl_probe, opengl
from worldagent.errors import RunError
from worldagent.training import session
from worldagent.training.gpu import CudaGraph, QueuedAgent


def test_a_queued_agent_learns_the_same_and_reports_one_update_later():
    config = tiny()
    batch, plain = random_batch(config), build.build_agent(config, PIXELS, CPU)
    queued = QueuedAgent(build.build_agent(config, PIXELS, CPU))
    expected = [plain.update(batch, steps) for steps in range(10)]
    assert [queued.update(batch, steps) for steps in range(10)] == [{}, *expected[:-1]]
    assert queued.updates == 10
    torch.testing.assert_close(queued.weights(), plain.weights(), rtol=0, atol=0)


def test_weights_that_a_queued_update_spoiled_are_never_given_out():
    config = tiny()
    batch, queued = random_batch(config), QueuedAgent(build.build_agent(config, PIXELS, CPU))
    batch.past.action[:] = torch.nan
    queued.update(batch, 0)
    for ask in (queued.weights, queued.training_state):
        with pytest.raises(RunError, match="not finite: loss/past_action"):
            ask()


def test_updates_are_queued_before_the_environments_step_and_a_resume_loses_none(monkeypatch):
    agents, updates_at_step = [], []

    def open_queued(self):
        agents.append(QueuedAgent(build.build_agent(self.config, self.sources.spec, CPU)))
        return agents[-1]

    class Watched(Dot):
        def step(self, action):
            updates_at_step.extend(agent.updates for agent in agents)
            return super().step(action)

    def config(steps):
        return tiny(explore__random_agent_steps=0, training__update_every=1, steps=steps)

    monkeypatch.setattr(session.Session, "_open_agent", open_queued)
    whole = worldagent.train(config(12), Watched)
    assert updates_at_step[:4] == [0, 2, 3, 4] and rows(whole)[-1]["updates"] == 12
    assert same_weights(
        worldagent.resume(worldagent.train(config(5), Dot), steps=12, env_fn=Dot), whole
    )


def test_a_graph_gets_new_inputs_in_its_own_memory_and_gives_outputs_that_last(monkeypatch):
    total, fixed, output = torch.zeros(2), torch.zeros(2), torch.zeros(2)
    graph = SimpleNamespace(replay=lambda: output.copy_(total.add_(fixed)))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    for name in ("stream", "graph", "Stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: contextlib.nullcontext())
    kernels = [lambda _: [output]]
    library = weakref.ref(kernels[0])
    run = CudaGraph(kernels.pop(), [total, fixed])
    assert library()
    results = [run([total, torch.full([2], value)])[0] for value in (1.0, 10.0)]
    assert [each.tolist() for each in results] == [[1, 1], [11, 11]]


@pytest.mark.parametrize(
    ("given", "draws", "expected"),
    [({}, "a GPU", "5"), ({}, None, None), ({opengl.EGL_DEVICE: "1"}, "a GPU", "1")],
)
def test_egl_draws_on_the_gpu_that_learns_if_it_can(given, draws, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(opengl, "_probe", lambda _, __, cuda_number: {"2": "5"}[cuda_number])
    monkeypatch.setattr(opengl, "_drawn_by", lambda *_: draws)
    opengl.render_on_gpu(2)
    assert os.environ.get(opengl.EGL_DEVICE) == expected


@pytest.mark.skipif(os.environ["MUJOCO_GL"] != "egl", reason="It acts on EGL.")
def test_egls_devices_are_asked_for_their_cuda_numbers():
    numbers = runpy.run_path(gl_probe.__file__)["cuda_numbers"]()
    assert numbers and set(numbers) <= {None, *range(torch.cuda.device_count())}
