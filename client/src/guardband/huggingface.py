"""A callback for Hugging Face's `Trainer`, and for TRL's trainers, which are built on it."""

import logging
from typing import Any

from transformers import TrainerCallback

from guardband.client import Client

log = logging.getLogger("guardband")


class GuardbandCallback(TrainerCallback):  # type: ignore[misc]
    """Sends each of the trainer's logs as an event, and stops the run once its switch is engaged.

        trainer = Trainer(..., callbacks=[GuardbandCallback(client, switch="training", run="dpo-7")])

    An event has `step`, the `fields`, and the metrics under the trainer's own names. The `fields` are also
    the slice that `switch` is asked about. A stopped run saves a checkpoint, and `stopped` is then true.
    """

    def __init__(self, client: Client, /, switch: str | None = None, **fields: object) -> None:
        self.stopped = False
        self._client, self._switch, self._fields = client, switch, fields

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.stopped = False

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and logs:
            self._client.log(**{**logs, "step": state.global_step, **self._fields})

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._switch and _in_any_process(not self._client.allowed(self._switch, **self._fields), args):
            log.warning(
                "guardband: switch %r is engaged; stopping at step %d", self._switch, state.global_step
            )
            self.stopped = control.should_save = control.should_training_stop = True

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._client.flush()


def _in_any_process(engaged: bool, args: Any) -> bool:
    """The processes of a distributed run must stop at the same step, or the others wait for ever."""
    import torch

    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return engaged
    votes = torch.tensor([float(engaged)], device=args.device)
    torch.distributed.all_reduce(votes)
    return bool(votes.item())
