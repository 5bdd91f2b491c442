"""Trains a tiny language model until guardband stops it. `test_trainer.py` runs it."""

import json
import time

import torch
import transformers

import guardband
from guardband.huggingface import GuardbandCallback


class Slow(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        time.sleep(0.02)


transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
data = [{"input_ids": row, "labels": row} for row in torch.arange(8).repeat(16, 1)]
arguments = transformers.TrainingArguments(
    "out", max_steps=3000, learning_rate=0.02, logging_steps=1, save_strategy="no", report_to=[], use_cpu=True
)
callback = GuardbandCallback(guardband.Client(source="training"), switch="training", run="tiny")
model = transformers.GPT2LMHeadModel(config)
trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[callback, Slow()])
trainer.train()
with open(f"result-{arguments.process_index}.json", "w") as file:
    json.dump({"stopped": callback.stopped, "step": trainer.state.global_step}, file)
