"""Whether a `Trainer`'s model predicts each label from the position before, as causal language models do."""

import inspect
from typing import Any

from streameval.errors import InputError

TOKEN_TYPES = 2  # BERT's table of token types has this many rows; it is not a vocabulary.


def predicts_next_token(trainer: Any, labels: Any, outputs: Any) -> bool:
    """Decide from the model's class and the batch's shapes, never from values. Raise if that is unclear."""
    is_multilabel = outputs.shape == labels.shape and not has_integers(outputs)
    if labels.ndim != 2 or labels.shape[1] == 1 or not has_integers(labels) or is_multilabel:
        return False
    answer = None if trainer is None else _from_trainer(trainer, outputs)
    if answer is None:
        raise InputError(
            "these are sequences of labels, and it is not clear whether the model predicts the next one: pass"
            " ComputeMetrics shift=True for a causal language model, whose labels are its inputs, or"
            " shift=False if each label is at the position that predicts it"
        )
    return answer


def has_integers(values: Any) -> bool:
    return str(values.dtype).removeprefix("torch.").startswith("int")


def _from_trainer(trainer: Any, outputs: Any) -> bool | None:
    model = trainer.accelerator.unwrap_model(trainer.model)
    model = getattr(model, "_orig_mod", model)  # From torch.compile.
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # From PEFT.
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return False
    forward = inspect.unwrap(type(model).forward)
    if not forward.__module__.startswith("transformers."):
        return False if _is_tagger(model, outputs) else None
    if not model.can_generate():
        return False
    has_own_loss = trainer.compute_loss_func or not trainer.compute_loss.__module__.startswith(
        "transformers."
    )
    if has_own_loss or getattr(trainer.args, "predict_with_generate", False):
        return None
    # Some decoders, such as BartForCausalLM, have a loss of their own that takes labels already shifted.
    uses_shared_loss = "loss_function" in forward.__code__.co_names
    return (
        True
        if uses_shared_loss and getattr(model.loss_function, "__name__", "") == "ForCausalLMLoss"
        else None
    )


def _is_tagger(model: Any, outputs: Any) -> bool:
    """Whether a user's own model has too few classes to be predicting the tokens that it reads."""
    tables = {getattr(module, "num_embeddings", 0) for module in model.modules()}
    smallest = min((rows for rows in tables if rows > TOKEN_TYPES), default=0)
    return outputs.ndim == 3 and outputs.shape[-1] < smallest
