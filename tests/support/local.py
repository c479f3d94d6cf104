"""Drive a local model's engine by hand."""

from steelyard.models.config import ModelConfig
from steelyard.records.errors import CallError


def engine_for(model, tokenizer, batch_size=None):
    from steelyard.local.engine import Engine
    from steelyard.local.transformer import Transformer

    return Engine(Transformer(model, tokenizer, ModelConfig(model="hf/tiny")), batch_size)


def answer(engine, requests):
    """Each request's reply or error. No row may have been rescued by the plain path, which would hide a fault."""
    rows = []
    for request in requests:
        try:
            rows.append(engine.add(request))
        except CallError as error:
            rows.append(error)
    alone = [getattr(row, "alone", None) for row in rows]
    while engine.busy:
        engine.step()
    assert alone == [getattr(row, "alone", None) for row in rows]
    return [row if isinstance(row, CallError) else row.reply.exception(0) or row.reply.result() for row in rows]
