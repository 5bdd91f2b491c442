"""Tune the policy by REINFORCE while guardband watches, and write each step's figures to RUN.csv."""

import argparse
import csv

import torch
from models import OPENINGS, Policy, Reader, Sentiment

import guardband

BATCH, READ = 32, 8  # sentences in a step, and how many of them the reader labels
LEARNING_RATE = 3e-4
PRICE = 10  # what a multiplier of 1 costs, in standard deviations of the reward


def tune(client, run, steps, steer):
    """Yields the figures of each step."""
    policy, sentiment, reader = Policy(), Sentiment(), Reader()
    optimizer = torch.optim.Adam(policy.trained.parameters(), LEARNING_RATE)
    for step in range(steps):
        if not client.allowed("training", run=run):
            print(f"guardband has stopped the run after {step} steps. {client.gate(run=run)['summary']}")
            return
        texts, log_probability = policy.sample(OPENINGS[step % len(OPENINGS)], BATCH)
        reward = sentiment(texts)
        labels = reader(texts[:READ])  # the sentences are independent draws, so the first are a random sample

        for index, positive in enumerate(reward.sigmoid()):
            client.log(sample=f"{run}/{step}/{index}", run=run, positive=positive)
        for index, label in enumerate(labels):
            client.label(sample=f"{run}/{step}/{index}", **label)

        multiplier = client.multiplier("repetition", run=run)
        cost = torch.tensor([float(label["repetitive"]) for label in labels])
        gain = ((reward - reward.mean()) / (reward.std() + 1e-6) * log_probability).mean()
        if steer:
            gain -= PRICE * multiplier * ((cost - cost.mean()) * log_probability[:READ]).mean()
        optimizer.zero_grad()
        (-gain).backward()
        optimizer.step()

        yield {
            "step": step,
            "positive": round(reward.sigmoid().mean().item(), 3),
            "good": sum(label["good"] for label in labels) / READ,
            "repetitive": cost.mean().item(),
            "multiplier": round(multiplier, 3),
            "sample": texts[0],
        }
    print(f"The run is finished. {client.gate(run=run)['summary']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a name that this daemon has not seen")
    parser.add_argument("--steer", action="store_true", help="put guardband's multiplier into the reward")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    with guardband.Client(source="tuning") as client, open(f"{arguments.run}.csv", "x", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        for figures in tune(client, arguments.run, arguments.steps, arguments.steer):
            table.writerows([figures, figures.values()] if figures["step"] == 0 else [figures.values()])
            print(*(f"{name}={value}" for name, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
