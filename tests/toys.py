"""Small environments for tests. `toys:ID` names them on the command line."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box


class Dot(gymnasium.Env):
    """Steer a dot to the middle of a picture. The reward is 1 there and falls to 0 at 0.5 away."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = Box(-1, 1, (1,), np.float32)
    observation_space = Box(0, 255, (16, 16, 3), np.uint8)
    length = 20

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.x = np.clip(self.x + 0.25 * action[0], -1, 1)
        self.time += 1
        return self.observe(), self.reward(), False, self.time == self.length, {}

    def reward(self):
        return max(0.0, 1 - 4 * self.x**2)

    def observe(self):
        return self.render()

    def render(self):
        glow = 255 * np.exp(-(((np.linspace(-1.2, 1.2, 16) - self.x) / 0.2) ** 2))
        return np.broadcast_to(glow[None, :, None], (16, 16, 3)).astype(np.uint8)


class StateDot(Dot):
    observation_space = Box(-1, 1, (1,), np.float32)

    def observe(self):
        return np.array([self.x], np.float32)


class Pointing(gymnasium.Env):
    """A fresh side is shown at each of 10 steps. Pointing halfway to it earns 1, standing 0.5."""

    action_space = observation_space = Box(-1, 1, (1,), np.float32)
    length = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        reward = self.reward(float(action[0]))
        self.time += 1
        return self.look(), reward, False, self.time == self.length, {}

    def look(self):
        self.side = self.np_random.choice([-1, 1])
        return self.observe()

    def observe(self):
        return np.float32([self.side])

    def reward(self, action):
        return 1 - abs(action - self.side / 2)


class Fleeting(Pointing):
    """The side shows once, and naming it is paid at the fourth step alone."""

    action_space = spaces.MultiDiscrete([2])
    length = 4

    def look(self):
        return np.float32([0]) if self.time else super().look()

    def reward(self, action):
        return float((action > 0) == (self.side > 0) and self.time == self.length - 1)


class Counting(gymnasium.Env):
    """Shows a number that names its episode, and the time, which it also pays. Lengths differ."""

    action_space = Box(-1, 1, (1,), np.float32)
    observation_space = Box(0, 1000, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.length, self.time = (
            self.np_random.integers(1000),
            self.np_random.integers(1, 15),
            0,
        )
        return np.float32([self.name, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.name, self.time]), self.time, self.time == self.length, False, {}


class Buttons(Pointing):
    """The second of two dials must show the side, and the first counts for nothing."""

    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])

    def step(self, action):
        assert action in self.action_space
        obs, reward, *ends, _ = super().step(action[1:])
        return obs, reward, *ends, {"is_success": reward > 0, "time": self.time, "note": "text"}

    def reward(self, action):
        return float(action == self.side)


class Robot(Pointing):
    """Two cameras and a lever each show a sign. Their product is the side."""

    observation_space = spaces.Dict(
        cameras=spaces.Tuple([Box(0, 255, (16, 16, 3), np.uint8), Box(0, 1, (1, 20, 20))]),
        lever=spaces.Discrete(2),
    )
    action_space = Box(-20, 20, (1,), np.float32)

    def observe(self):
        first, second = self.np_random.choice([-1, 1], 2)
        front, wrist = np.zeros((16, 16, 3), np.uint8), np.zeros((1, 20, 20), np.float32)
        front[::first][:8], wrist[:, ::second][:, :10] = 255, 1
        return {"cameras": (front, wrist), "lever": int(first * second * self.side > 0)}

    def reward(self, action):
        return float(action * self.side > 0)


class Reach(gymnasium.Env):
    """A hand must come within 0.1 of a goal, and is paid only then."""

    action_space = Box(-0.1, 0.1, (2,), np.float32)
    observation_space = spaces.Dict(
        {name: Box(-1, 1, (2,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = self.np_random.uniform(-0.5, 0.5, (2, 2)).astype(np.float32)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.hand, self.time = (self.hand + action).clip(-0.6, 0.6), self.time + 1
        there = np.linalg.norm(self.hand - self.goal) < 0.1
        return self.observe(), there - 1.0, False, self.time == 50, {"is_success": there}

    def observe(self):
        return {"observation": self.hand, "achieved_goal": self.hand, "desired_goal": self.goal}


class Fixed(gymnasium.Env):
    """Always gives the same, and keeps the last action."""

    def __init__(self, space, value, action_space=Pointing.action_space, reward=0.0, info=None):
        self.observation_space, self.action_space = space, action_space
        self.value, self.reward, self.info = value, reward, info

    def reset(self, *, seed=None, options=None):
        return self.value, self.info

    def step(self, action):
        self.action = action
        return self.value, self.reward, False, False, self.info


class Broken(StateDot):
    def __init__(self, render_mode=None, lasts=0):
        super().__init__(render_mode)
        self.lasts = lasts

    def step(self, action):
        if not self.lasts:
            raise RuntimeError("the robot fell over")
        self.lasts -= 1
        return super().step(action)


gymnasium.register("Dot-v0", Dot)
gymnasium.register("StateDot-v0", StateDot)
gymnasium.register("Broken-v0", Broken, kwargs={"lasts": 40})
gymnasium.register("Buttons-v0", Buttons)
gymnasium.register("Robot-v0", Robot)
gymnasium.register("Reach-v0", Reach)
