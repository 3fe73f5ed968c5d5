import sys

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Categorical

FIXED = "--fixed" in sys.argv


class Rooms:
    def __init__(self, n):
        self.n = n

    def reset(self):
        self.temp = torch.randn(self.n)
        self.outside = torch.randn(self.n)
        return torch.stack([self.temp, self.outside], 1)

    def step(self, action):
        self.temp = self.temp + 0.1 * (self.outside - self.temp) + 0.3 * (action - 1)
        return torch.stack([self.temp, self.outside], 1), -self.temp.abs()


class Agent:
    def __init__(self, gamma=0.8):
        self.gamma = gamma
        self.actor = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 3))
        self.critic = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=5e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=1e-2)

    @torch.no_grad()
    def act(self, obs):
        return Categorical(logits=self.actor(obs)).sample()

    def learn(self, obs, actions, rewards):
        running, returns = 0.0, []
        for r in reversed(rewards):
            running = r + self.gamma * running
            returns.insert(0, running)
        obs, actions, returns = torch.cat(obs), torch.cat(actions), torch.cat(returns)

        values = self.critic(obs).squeeze(1)
        value_loss = F.mse_loss(values, returns)
        (self.critic_opt if FIXED else self.actor_opt).zero_grad()
        value_loss.backward()
        self.critic_opt.step()

        advantage = returns - values.detach()
        policy_loss = -(Categorical(logits=self.actor(obs)).log_prob(actions) * advantage).mean()
        self.actor_opt.zero_grad()
        policy_loss.backward()
        self.actor_opt.step()
        return value_loss.item()


torch.manual_seed(1)
env, agent = Rooms(24), Agent()
for episode in range(80):
    state, obs, actions, rewards = env.reset(), [], [], []
    for _ in range(10):
        action = agent.act(state)
        obs.append(state)
        actions.append(action)
        state, reward = env.step(action)
        rewards.append(reward)
    value_loss = agent.learn(obs, actions, rewards)
    if episode % 20 == 19:
        print(f"episode {episode} reward {torch.stack(rewards).mean():.3f} value loss {value_loss:.3f}")
