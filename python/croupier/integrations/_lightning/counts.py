"""Corrects the counts of epochs and batches in a Lightning checkpoint.

Lightning counts each epoch and batch four times, as it passes the stages below, and tells from the
differences where a checkpoint was saved. As (ready, started, processed, completed), with epochs of
50 batches:

    Saved                            Epochs        Batches           After `normalize`
    at the end of the 50th batch     (1, 1, 0, 0)  (50, 50, 50, 49)  (1, 1, 1, 1), batches all 0
    after max_steps=20 ended a fit   (1, 1, 1, 1)  (20, 20, 20, 20)  (1, 1, 0, 0), batches the same

So the first resumes just before epoch 1, and the second inside epoch 0.
"""

from typing import Any

_STAGES = ("ready", "started", "processed", "completed")


def rewind(loop: dict[str, Any], total: int, is_last: bool) -> None:
    """Counts only the run's first `total` batches, which are those that the weights hold.

    With 4 batches to an update, a checkpoint after 10 batches is rewound to 8.
    """
    batches = loop["epoch_loop.batch_progress"]
    excess = batches["total"]["ready"] - total
    for counts in (batches["total"], batches["current"]):
        if excess:
            counts.update(dict.fromkeys(_STAGES, counts["ready"] - excess))
        else:
            counts["started"] = counts["processed"] = counts["ready"]
    batches["is_last_batch"] = is_last


def normalize(loop: dict[str, Any], have_passes_ended: bool) -> bool:
    """Rewrites the counts to stand inside an epoch or just before one. Returns True if before.

    Lightning resumes both cases exactly. It also counts an epoch as over when `max_steps` or
    `should_stop` has cut it short, and such an epoch is opened again.
    """
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    epoch, batch = epochs["current"], batches["current"]
    is_closed = epoch["processed"] >= epoch["started"]
    is_finished = batches["is_last_batch"] or (is_closed and have_passes_ended)
    is_at_batch_end = batch["completed"] < batch["processed"]
    is_between = is_closed and epoch["completed"] == epoch["processed"]
    number = epoch["completed"]

    if epoch["ready"] > epoch["started"] or batch["processed"] == 0:
        is_before = True
    elif is_finished and (is_closed or is_at_batch_end):
        is_before, number = True, number + (not is_between)
    else:
        is_before, number = False, number - is_between

    for counts in (epochs["total"], epochs["current"]):
        counts.update(dict.fromkeys(_STAGES, number))
        counts["ready"] = counts["started"] = number + (not is_before)
    if is_before:
        # The loggers' step, which Lightning advances after the hooks of a batch's end.
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += is_at_batch_end
        batches["total"].update(dict.fromkeys(_STAGES, batches["total"]["processed"]))
        batch.update(dict.fromkeys(_STAGES, 0))
        batches["is_last_batch"] = False
    return bool(is_before)
